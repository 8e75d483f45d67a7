"""What a command asks of a workflow, and what the workflow gives back."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lmexp.errors import LmexpError
from lmexp.execution.jobs import Job
from lmexp.settings.options import Options
from lmexp.settings.values import Flat
from lmexp.store import Challenge, Run, Store, Sweep
from lmexp.store.records import Script
from lmexp.wording import counted

Results = Mapping[str, Run | None]  # by job id; None for a job that was lost


class JobFactory(Protocol):
    """It makes the jobs that a search asks for, from the settings of the user's command."""

    def job(self, values: Flat, number: int = 0) -> Job:
        """Return the job that has these values in place of the command's, or raise LmexpError.

        `number` is its place in the sweep.
        """

    def as_stored(self, run: Run) -> "JobFactory":
        """Return a factory that starts from this run's settings and files instead."""


class Listener(Protocol):
    """It hears of every batch, whether its runs are trained or found in the store."""

    def before_batch(self, jobs: Sequence[Job], first_number: int) -> None: ...

    def after_batch(self, results: Results) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything about a command that is known before its first run."""

    jobs: Sequence[Job]  # those that the command spells out; a search adds others
    options: Options
    store: Store
    command: Sequence[str] = ()  # the arguments that would repeat it
    name: str | None = None  # for its sweep, unless the options give one
    rate_is_fixed: bool = False  # whether the user gave lr, which no search may then move
    quiet: bool = False  # a call from Python prints only the sweep's name and the warnings
    began: float = field(default_factory=time.monotonic)  # the budget counts from here
    listener: Listener | None = None
    script: Script | None = None  # the user's command, if that takes the place of a model


@dataclass(frozen=True)
class Ending:
    """How a workflow ended."""

    sweep: Sweep
    results: Results
    challenge: Challenge | None = None


def failures(results: Results) -> list[str]:
    """Return the reason for each run that failed or was lost."""
    reasons = []
    for run in results.values():
        if run is None:
            reasons.append("its job was lost")
        elif run.status == "failed":
            reasons.append(run.error or "it failed")
    return reasons


def raise_if_runs_failed(results: Results, with_reasons: bool) -> None:
    """Raise if any run failed. The reasons are for Python, as a terminal has shown them already."""
    reasons = failures(results)
    if not reasons:
        return
    lines = [f"{counted(len(reasons), 'run')} failed. The same command tries them again."]
    if with_reasons:
        lines += dict.fromkeys(reasons)
    raise LmexpError("\n".join(lines))
