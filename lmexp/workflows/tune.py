"""lmexp.tune: search all the settings within a budget."""

from dataclasses import replace

from lmexp.execution.executor import Executor
from lmexp.execution.workers import worker_count
from lmexp.search.space import Space
from lmexp.search.tune import Tuning
from lmexp.settings.values import Flat
from lmexp.store import Sweep, SweepKind
from lmexp.studies import answer
from lmexp.wording import by_key
from lmexp.workflows.open_sweep import OpenSweep, open_sweep
from lmexp.workflows.plan import Ending, JobFactory, Plan
from lmexp.workflows.record import Request
from lmexp.workflows.searching import follow, refuse_unsearchable, until_stopped


def run_tune(plan: Plan, space: Space, factory: JobFactory, executor: Executor) -> Ending:
    """Search the space within the plan's budget, and print the answer.

    The plan needs no jobs, since the search chooses even its first batch.
    """

    def best_finalist() -> Flat:
        return answer(sweep.study()).ranking.choice.values

    workers = worker_count(plan.options)
    search = Tuning(space, plan.options.budget, workers, plan.began, best_finalist).search()
    first_batch = next(search)
    jobs = [factory.job(values, number) for number, values in enumerate(first_batch.wanted)]
    plan = replace(plan, jobs=jobs)
    refuse_unsearchable(plan, "lmexp.tune")

    with open_sweep(SweepKind.TUNE, plan, executor, salt=_what_shapes_the_search(plan)) as sweep:
        earlier = _finished_before(sweep)
        if earlier:
            sweep.save(replace(earlier, started=sweep.record.started))
            hint = "A larger budget searches anew."
            sweep.runner.announce(f"Sweep {earlier.id}: it has finished before. {hint}")
        else:
            sweep.audit_words(jobs, cross_validated=space.trial_folds > 1)
            with until_stopped(sweep, on_interrupt=sweep.print_answer):
                runs = sweep.run([Request(job) for job in jobs], first_batch.why)
                # To a tuning, a trial that failed is only a poor one.
                follow(sweep, search, factory, runs, tolerates_failures=True)
        sweep.print_answer()
        return sweep.finish()


def _what_shapes_the_search(plan: Plan) -> list[str]:
    """Return the command's overrides, without those that only say where results go.

    The first batch does not show what else a tuning will try, so its command is in its id.
    """
    words = []
    for key, word in by_key(plan.command).items():
        if key.partition(".")[0] not in ("store", "force", "wandb"):
            words.append(word)
    return sorted(words)


def _finished_before(sweep: OpenSweep) -> Sweep | None:
    """Return the record of this very tuning, if it has finished and the store has all its runs.

    A tuning's course depends on the clock, so repeating it would give another answer.
    """
    if sweep.plan.options.force:
        return None
    store = sweep.plan.store
    for earlier in store.sweeps():
        if earlier.id == sweep.record.id and not earlier.stopped:
            is_whole = all(store.intact(run_id) for run_id in earlier.runs)
            return earlier if is_whole else None
    return None
