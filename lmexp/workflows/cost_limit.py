"""max_cost: how much more than its first champion a series lets a challenger cost."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.jobs import Job, TrainingJob
from lmexp.models import families
from lmexp.store import Challenge, Run, Series, Store
from lmexp.store.records import Cost
from lmexp.terminal import say
from lmexp.wording import listed

PARAMETERS = "parameters"
COMPUTE = "training compute"
SECONDS = "seconds"


def cost_of(job: Job, store: Store) -> Cost:
    """Return what a job is known to cost before it runs. This alone says what cost means.

    Finding a rate is not counted, and the training of the runs that it starts from is.
    """
    if not isinstance(job, TrainingJob):
        return {}
    profile = families.profile(job.spec, load(job.spec.data).vocab)
    flops = profile.step_flops * job.spec.steps * job.spec.data.folds
    parent_id = job.spec.init_from
    while parent_id:
        parent = store.intact(parent_id)
        if parent is None:
            break
        flops += parent.flops
        parent_id = str(parent.settings["init_from"] or "")
    return {PARAMETERS: profile.n_params, COMPUTE: flops}


def seconds_of(runs: Sequence[Run]) -> Cost:
    """Return what a script costs, which only its runs can show."""
    return {SECONDS: median(run.seconds for run in runs)} if runs[0].script else {}


def with_limit(store: Store, series: Series, max_cost: float | None) -> Series:
    """Return the series under the command's max_cost, which may set or lower its limit."""
    if max_cost is None:
        return series
    if series.champion is None:
        return replace(series, max_cost=max_cost)
    if series.max_cost is not None and max_cost > series.max_cost:
        say(f"The series '{series.name}' keeps max_cost={series.max_cost:g}. No command lifts it.")
        return series
    limited = replace(series, max_cost=max_cost)
    reason = excess(store, limited, _recorded_cost(store, series.champion))
    if reason:
        raise LmexpError(
            f"The champion of '{series.name}' is over that limit already: {reason} "
            "Give a larger max_cost, or start a new series with another name."
        )
    return limited


def excess(store: Store, series: Series, cost: Cost) -> str | None:
    """Return a sentence that says how this cost is over the series' limit, if it is."""
    if series.max_cost is None or not series.crownings:
        return None
    first_cost = _recorded_cost(store, series.crownings[0])
    multiples = []
    for name, amount in cost.items():
        first_amount = first_cost.get(name)
        if first_amount and round(amount / first_amount, 9) > series.max_cost:
            multiples.append(f"{amount / first_amount:.4g} times the {name}")
    if not multiples:
        return None
    return f"it has {listed(multiples)} of the first champion, and max_cost={series.max_cost:g}."


def _recorded_cost(store: Store, crowning: Challenge) -> Cost:
    """Return what a champion cost.

    A challenge of an older lmexp has no cost, so then its run's figures stand for that.
    """
    if crowning.cost:
        return crowning.cost
    run = store.find(crowning.run)
    return {PARAMETERS: run.n_params, COMPUTE: run.flops}
