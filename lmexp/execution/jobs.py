"""A job is a run that has been named and validated, and that an executor can carry out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lmexp.settings.spec import RunSpec
from lmexp.settings.values import Flat


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """This is all that a workflow knows of a job. Each executor's own kind adds what it needs."""

    id: str  # the id that its run will have
    settings: Flat
    scored_on: str  # jobs that share it can be compared
    overrides: Mapping[str, str] = field(default_factory=dict)  # "KEY=VALUE" as asked for, by key


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingJob(Job):
    """A job in which lmexp trains a model on a word list."""

    spec: RunSpec
    data: str  # the id that its words had when it was named
    code: str  # the fingerprint that its code had then


def training_jobs(jobs: Iterable[Job]) -> list[TrainingJob]:
    """Return the jobs that have a model and a word list."""
    return [job for job in jobs if isinstance(job, TrainingJob)]
