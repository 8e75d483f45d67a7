"""A sweep while it runs. All of its changing state is here, and every workflow is built on it."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from lmexp.data.audit import SmallValidation
from lmexp.errors import LmexpError
from lmexp.execution.executor import Executor
from lmexp.execution.identity import MLP_CODE
from lmexp.execution.jobs import Job, training_jobs
from lmexp.models import baselines
from lmexp.package import outdated
from lmexp.reporting.closing import print_closing_lines
from lmexp.settings.spec import DataSpec
from lmexp.store import Challenge, Run, Sweep, SweepKind
from lmexp.studies import Study
from lmexp.tracking.mirror import Mirror
from lmexp.tracking.trial import agents_sweep
from lmexp.wording import listed
from lmexp.workflows import agent_record
from lmexp.workflows.batches import BatchRunner
from lmexp.workflows.plan import Ending, Plan
from lmexp.workflows.record import Request, new_record, with_requests


class OpenSweep:
    """A workflow runs its batches through this, which keeps the sweep's record up to date."""

    def __init__(self, plan: Plan, record: Sweep, runner: BatchRunner) -> None:
        self.plan = plan
        self.record = record
        self.runner = runner
        self.requests: list[Request] = []
        self._audited: set[DataSpec] = set()

    def audit_words(self, jobs: Sequence[Job], cross_validated: bool = False) -> None:
        """Read each new word list, fit the count models on it, and store that audit.

        Only the first batch's warnings are shown, since later ones would say the same of a fold.
        """
        is_first_batch = not self._audited
        warnings = []
        for job in training_jobs(jobs):
            if job.spec.data not in self._audited:
                self._audited.add(job.spec.data)
                warnings += baselines.remember(self.plan.store, job.spec.data)
        if cross_validated:  # folds are the cure for a small validation split
            warnings = [w for w in warnings if not isinstance(w, SmallValidation)]
        if is_first_batch:
            for text in dict.fromkeys(map(str, warnings)):
                self.runner.announce(f"Warning: {text}")

    def run(self, requests: Sequence[Request], why: str = "") -> list[Run]:
        """Add a batch to the sweep's record, and return its runs."""
        first_number = len(self.requests)
        self.set_requests([*self.requests, *requests])
        jobs = [request.job for request in requests]
        listener = self.plan.listener
        if listener:
            listener.before_batch(jobs, first_number)
        runs = self.runner.run(self.record, jobs, first_number, why)
        if listener:
            listener.after_batch(self.runner.results)
        return runs

    def set_requests(self, requests: list[Request]) -> None:
        self.requests = requests
        self.save(with_requests(self.record, requests))

    def set_stopped(self, why: str | None) -> None:
        """Record why a search has not reached its end, or with None that it has."""
        self.save(replace(self.record, stopped=why))

    def save(self, record: Sweep) -> None:
        store = self.plan.store
        wandb_sweep = agents_sweep()
        if wandb_sweep:
            self.record = agent_record.save_shared(store, wandb_sweep, record, self.requests)
        else:
            store.save_sweep(record)
            self.record = record

    def study(self) -> Study:
        """Return the sweep as the store now has it."""
        return Study.of(self.plan.store, self.record)

    def print_answer(self) -> None:
        self.runner.executor.close()
        if not self.plan.quiet:
            print_closing_lines(self.study())
        sys.stdout.flush()

    def finish(self, challenge: Challenge | None = None) -> Ending:
        self.runner.wait_for_wandb()
        return Ending(self.record, self.runner.results, challenge)


@contextmanager
def open_sweep(
    kind: SweepKind, plan: Plan, executor: Executor, salt: Sequence[str] = ()
) -> Iterator[OpenSweep]:
    """Name the sweep, set up its mirror in wandb, and lock it so that `lmexp rm` leaves it alone.

    The executor is closed with it.
    """
    if plan.options.for_challenges and kind is not SweepKind.CHALLENGE:
        unused = listed(plan.options.for_challenges)
        raise LmexpError(f"Only lmexp.challenge has a use for {unused}. Run that, or remove it.")
    record = new_record(plan, kind, salt)
    deadline = plan.began + plan.options.budget if kind.is_search else math.inf
    mirror = Mirror(plan.store, plan.options.wandb.mode)
    mirror.begin([job.id for job in plan.jobs], kind.is_search)
    runner = BatchRunner(executor, mirror, plan.store, plan.options, plan.quiet, deadline)
    if training_jobs(plan.jobs):
        for file in outdated(*MLP_CODE):
            warning = f"Warning: the edit to {file} counts only once Python is started again."
            runner.announce(warning)
    with closing(mirror), closing(executor), plan.store.locked(f"sweep-{record.id}"):
        yield OpenSweep(plan, record, runner)
