"""Get the runs of one batch after another: from the store where it has them, or else by running."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from lmexp.commands.seeds import refuse_ignored_seed
from lmexp.execution.events import Done, Event, Started, Waiting
from lmexp.execution.executor import Assignment, Executor
from lmexp.execution.jobs import Job
from lmexp.settings.options import Options
from lmexp.stats import without
from lmexp.store import Run, Store, Sweep
from lmexp.terminal import say, show
from lmexp.tracking.mirror import Mirror
from lmexp.wording import counted
from lmexp.workflows.progress import ProgressDisplay

TURNS = 10  # a search's budget has this many; after each, a run gives way to those that wait
FIRST_MODEL_SECONDS = 30  # how long a spent budget waits for the search's first model


class BudgetSpent(Exception):
    """A search's time is up."""


@dataclass
class BatchRunner:
    """It hands the executor the jobs that the store lacks, within a sweep's budget."""

    executor: Executor
    mirror: Mirror
    store: Store
    options: Options
    quiet: bool = False
    deadline: float = math.inf  # by time.monotonic()
    results: dict[str, Run | None] = field(default_factory=dict)  # None for a job that was lost
    runs_trained: int = 0
    budget_is_spent: bool = False
    is_resumed: bool = False  # whether an earlier command spent its budget on this search
    _first_start: float = math.inf  # when this command's first run began, by time.monotonic()
    _a_run_has_ended: bool = False

    def run(
        self, sweep: Sweep, jobs: Sequence[Job], first_number: int = 0, why: str = ""
    ) -> list[Run]:
        """Return the records of those jobs that have one afterwards. It may raise BudgetSpent."""
        is_first_batch = not self.results
        in_shard = self._in_this_shard(jobs)
        if not self.options.force:
            self._reuse_stored(in_shard)
        to_run = [job for job in in_shard if job.id not in self.results]
        if is_first_batch:
            stored = f"{len(in_shard) - len(to_run):,} already in the store"
            self.announce(f"Sweep {sweep.id}: {counted(len(to_run), 'run')} to train, {stored}.")
        if to_run:
            self.check_budget()
            if why:
                self.remark(f"{why}: {counted(len(to_run), 'run')}.")
            self._execute(Assignment(to_run, sweep, first_number, self._turn_seconds()))
        if sweep.script:
            refuse_ignored_seed(self._records())
        records = (self.results.get(job.id) for job in jobs)
        return [run for run in records if run]

    def check_budget(self) -> None:
        """Raise BudgetSpent if the time is up."""
        if time.monotonic() > self._latest_end():
            self.budget_is_spent = True
            raise BudgetSpent

    def _latest_end(self) -> float:
        """Return when the search has to stop, which is later than its deadline in three cases."""
        if self.options.timeout and not self._a_run_has_ended:
            # Otherwise a run that hangs would meet the budget first, in one command after another.
            return math.inf
        if not any(run and run.trained for run in self.results.values()):
            # Without a model there would be no answer at all.
            return max(self.deadline, self._first_start) + FIRST_MODEL_SECONDS
        if self.is_resumed and not self._a_run_has_ended:
            # Otherwise a budget that is gone before a run starts would never get any further.
            return max(self.deadline, self._first_start) + FIRST_MODEL_SECONDS
        return self.deadline

    def wait_for_wandb(self) -> None:
        line = self.mirror.finish(self._records())
        if line and self.mirror.problem:
            self.announce(line)
        elif line:
            self.remark(line)

    def announce(self, text: str) -> None:
        """Say something that a caller from Python should see too."""
        if self.quiet:
            show(text)
        else:
            say(text)

    def remark(self, text: str) -> None:
        """Say something on the command line only."""
        if not self.quiet:
            say(text)

    def _records(self) -> list[Run]:
        return [run for run in self.results.values() if run]

    def _in_this_shard(self, jobs: Sequence[Job]) -> list[Job]:
        distinct = list({job.id: job for job in jobs}.values())
        index, count = self.options.slice
        return distinct[index % count :: count]

    def _reuse_stored(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job.id in self.results:
                continue
            run = self.store.intact(job.id)
            if run and run.status != "failed":
                self.results[job.id] = run
                self.mirror.reused(run, *self.options.wandb.place)

    def _turn_seconds(self) -> float:
        if self.deadline == math.inf:
            return math.inf
        return max(self.options.budget / TURNS, 1)

    def _execute(self, assignment: Assignment) -> None:
        display = ProgressDisplay(assignment.sweep, self.quiet)

        configurations = {repr(without(job.settings, "seed")) for job in assignment.jobs}
        repeats_one_configuration = assignment.sweep.script and len(configurations) == 1

        def on_event(event: Event) -> None:
            display.update(event)
            self.mirror.update(event)
            if isinstance(event, Started):
                self._first_start = min(self._first_start, time.monotonic())
            if isinstance(event, Done):  # kept at once, since the budget may end the batch early
                self.results[event.run.id] = event.run
                self._a_run_has_ended = True
                if repeats_one_configuration:
                    refuse_ignored_seed(self._records())
            elif isinstance(event, Waiting) or not assignment.sweep.script:
                self.check_budget()  # a script has no checkpoint, so it stops only between runs

        try:
            runs = {run.id: run for run in self.executor.run(assignment, on_event)}
            self.results |= {job.id: runs.get(job.id) for job in assignment.jobs}
            self._a_run_has_ended = True
        finally:
            display.close()
            self.runs_trained += sum(job.id in self.results for job in assignment.jobs)
