"""What settle, tune and challenge share: following a search until it ends or is stopped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from lmexp.errors import LmexpError
from lmexp.search.batch import Batch, Search
from lmexp.store import Run, SweepKind
from lmexp.workflows.batches import BudgetSpent
from lmexp.workflows.open_sweep import OpenSweep
from lmexp.workflows.plan import JobFactory, Plan, failures
from lmexp.workflows.record import Request


class CannotGoOn(Exception):
    """A search has to stop before its end. The message says why."""


def refuse_unsearchable(plan: Plan, name: str) -> None:
    """Raise if no search can follow this plan. `name` is what the user calls the search."""
    if plan.options.shard:
        raise LmexpError(f"{name} chooses its own batches. Remove shard, or use another launcher.")
    if any(job.settings.get("task") == "lr_find" for job in plan.jobs):
        raise LmexpError(f"{name} needs models. Remove task=lr_find.")
    if len({job.scored_on for job in plan.jobs}) > 1:
        raise LmexpError(f"{name} compares runs on one word list and split. Give each its command.")


@contextmanager
def until_stopped(
    sweep: OpenSweep, on_interrupt: Callable[[], None] | None = None
) -> Iterator[None]:
    """Record in the sweep whether the search inside has reached its end, or why it has not."""
    try:
        yield
    except BudgetSpent:
        _stop(sweep, f"The budget of {sweep.plan.options.budget:g} s ran out")
    except CannotGoOn as reason:
        _stop(sweep, str(reason))
    except KeyboardInterrupt:
        _stop(sweep, "It was interrupted")
        if on_interrupt:
            on_interrupt()
        raise
    else:
        sweep.set_stopped(None)


def _stop(sweep: OpenSweep, why: str) -> None:
    """End a search early, and record why.

    A run that the search added to the grid and never got must not count as missing from it.
    """
    sweep.runner.executor.close()
    # A tuning chose its first batch itself. One job of that stays, so that it has a grid.
    spelled_out = 1 if sweep.record.kind is SweepKind.TUNE else len(sweep.plan.jobs)
    kept = sweep.requests[:spelled_out]
    for request in sweep.requests[spelled_out:]:
        if request.stage not in ("grid", "champion") or sweep.plan.store.intact(request.job.id):
            kept.append(request)
    if kept:
        sweep.set_requests(kept)
    sweep.set_stopped(why)


def follow(
    sweep: OpenSweep,
    search: Search,
    factory: JobFactory,
    runs: list[Run] | None = None,
    *,
    champion: JobFactory | None = None,
    tolerates_failures: bool = False,
) -> None:
    """Run each batch that the search asks for, and send it the runs, until it ends.

    If the caller has taken the first batch itself, `runs` are the runs of that batch. `champion`
    makes the jobs of a challenge's other side.
    """
    last_why = ""
    while True:
        _stop_at_a_failure(sweep, tolerates_failures)
        try:
            batch = next(search) if runs is None else search.send(runs)
        except StopIteration:
            return
        try:
            requests = _requests(batch, len(sweep.requests), factory, champion)
            sweep.audit_words([request.job for request in requests])
        except LmexpError as error:
            raise CannotGoOn(f"The next batch cannot be run. {error}".rstrip(".")) from error
        runs = sweep.run(requests, batch.why if batch.why != last_why else "")
        last_why = batch.why


def _stop_at_a_failure(sweep: OpenSweep, tolerates_failures: bool) -> None:
    """Raise CannotGoOn if a job was lost, or if a run has failed and that is not tolerated.

    A lost job always stops a search, since there is no record to answer it with.
    """
    results = sweep.runner.results
    job_was_lost = any(run is None for run in results.values())
    if job_was_lost or (failures(results) and not tolerates_failures):
        raise CannotGoOn("A run failed")


def _requests(
    batch: Batch, first_number: int, factory: JobFactory, champion: JobFactory | None
) -> list[Request]:
    numbers = count(first_number)
    requests = []
    for values in batch.wanted:
        requests.append(Request(factory.job(values, next(numbers)), batch.stage))
    for values in batch.wanted_of_champion:
        assert champion
        requests.append(Request(champion.job(values, next(numbers)), "champion"))
    return requests
