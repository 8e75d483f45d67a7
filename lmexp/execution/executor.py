"""The one seam for running: a workflow hands jobs to an executor, and gets their records back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from lmexp.execution.events import Emit
from lmexp.execution.jobs import Job
from lmexp.store import Run, Sweep


@dataclass(frozen=True)
class Assignment:
    """Jobs for which the store has no result yet."""

    jobs: Sequence[Job]
    sweep: Sweep  # the one that they belong to, as it is saved
    first_number: int = 0  # how many jobs the sweep had before these
    turn_seconds: float = math.inf  # after this long, a run should give way to any that wait


class Executor(Protocol):
    """It may train, go through a cluster or simulate. A workflow cannot tell which."""

    def run(self, assignment: Assignment, emit: Emit) -> list[Run]:
        """Run the jobs, publish their records in the store, and return those records.

        A job that failed has a record that says so, and a job that was lost has none. `emit` is
        called on the caller's thread, and may raise to end the batch. The caller then closes the
        executor.
        """

    def close(self) -> None:
        """Stop whatever is still running. Closing twice does no harm."""
