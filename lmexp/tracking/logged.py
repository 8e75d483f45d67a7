"""A run of any project, as wandb's client gives it back."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

ANALYSIS_PREFIX = "analysis-"  # begins the id of a run that `lmexp report --wandb` logs
CURVE_POINTS = 200


@dataclass
class LoggedRun:
    id: str
    name: str
    entity: str
    project: str
    state: str  # in wandb's words: finished, running, failed, crashed, and so on
    config: dict[str, Any]  # nested, like the summary
    summary: dict[str, Any]


class History(NamedTuple):
    """One metric of one run, thinned to about `CURVE_POINTS` steps."""

    steps: list[float]
    values: list[float]


class RunSource(Protocol):
    """A folder of wandb's runs, or a project on its server."""

    def runs(self) -> list[LoggedRun]: ...

    def histories(self, runs: list[LoggedRun], metric: str) -> list[History]: ...
