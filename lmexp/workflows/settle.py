"""settle=true: a grid, and then whatever else it takes to be sure of the answer."""

from lmexp.errors import LmexpError
from lmexp.execution.executor import Executor
from lmexp.search.settle import settle
from lmexp.settings.values import Flat
from lmexp.stats import Evidence, without
from lmexp.store import Stage, SweepKind
from lmexp.studies.evidence import evidence, risen_runs
from lmexp.workflows.grid import run_jobs
from lmexp.workflows.open_sweep import open_sweep
from lmexp.workflows.plan import Ending, JobFactory, Plan
from lmexp.workflows.searching import follow, refuse_unsearchable, until_stopped


def run_settle(plan: Plan, factory: JobFactory, executor: Executor) -> Ending:
    refuse_unsearchable(plan, "settle=true")
    _refuse_without_a_question(plan)

    def look(stage: Stage) -> Evidence | None:
        study = sweep.study()
        so_far = evidence(study.at(stage))
        if risen_runs(so_far, study.sweep.eps):  # no number of runs would settle that
            return None
        return so_far

    def all_settings(values: Flat) -> Flat:
        return factory.job(values).settings

    with open_sweep(SweepKind.SETTLE, plan, executor) as sweep:
        with until_stopped(sweep, on_interrupt=sweep.print_answer):
            run_jobs(sweep, plan.jobs)
            band = None
            while band != sweep.study().band():  # a script's ε and rounding follow its scores
                band = sweep.study().band()
                follow(sweep, settle(look, band, None if plan.script else all_settings), factory)
        sweep.print_answer()
        return sweep.finish()


def _refuse_without_a_question(plan: Plan) -> None:
    """Raise if the jobs differ in their seed alone, which leaves nothing to choose between."""
    first = plan.jobs[0]
    for job in plan.jobs[1:]:
        if without(job.settings, "seed") != without(first.settings, "seed"):
            return
        if job.settings["seed"] == first.settings["seed"] and job.id != first.id:
            return  # they have two versions of one file
    raise LmexpError(
        "settle=true needs a question, as in -m block_size=2,3,5,8. To search all the "
        "settings, use python -m lmexp.tune."
    )
