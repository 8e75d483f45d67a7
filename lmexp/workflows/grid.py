"""A plain sweep, which runs the jobs that it was given."""

from collections.abc import Sequence

from lmexp.execution.executor import Executor
from lmexp.execution.jobs import Job
from lmexp.store import Run, SweepKind
from lmexp.workflows.open_sweep import OpenSweep, open_sweep
from lmexp.workflows.plan import Ending, Plan
from lmexp.workflows.record import Request


def run_grid(plan: Plan, executor: Executor) -> Ending:
    with open_sweep(SweepKind.GRID, plan, executor) as sweep:
        run_jobs(sweep, plan.jobs)
        sweep.print_answer()
        return sweep.finish()


def run_jobs(sweep: OpenSweep, jobs: Sequence[Job]) -> list[Run]:
    """Run jobs that the user has spelled out, as part of the sweep's grid."""
    sweep.audit_words(jobs)
    return sweep.run([Request(job) for job in jobs])
