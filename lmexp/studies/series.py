"""A challenge's runs, and the series before it, as evidence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmexp.settings.values import Flat, Value
from lmexp.stats import Candidate
from lmexp.stats.duel import Duel, Experience
from lmexp.stats.estimator import Spread
from lmexp.store import Run, Series, Store
from lmexp.studies.study import Study, candidate


def experience_of(series: Series) -> Experience:
    """Collect what the earlier challenges have measured of the noise and of the rate's effect."""
    spreads = [Spread(*challenge.spread) for challenge in series.challenges if challenge.spread]
    bends = [challenge.bend for challenge in series.challenges if challenge.bend is not None]
    return Experience(spreads, bends)


def duel_of(study: Study, experience: Experience) -> Duel:
    """Sort a challenge's stored runs by side and by rate.

    The champion's first run in the study is at its own rate.
    """
    champion_runs = study.at("champion").runs
    trained = [run for run in study.every_run if run.trained]
    return Duel(
        challenger=_by_rate(study.store, study.runs),
        champion=_by_rate(study.store, champion_runs),
        tokens=study.tokens(trained[0]) if trained else np.ones(1),
        band=study.band(),
        experience=experience,
    )


def _by_rate(store: Store, runs: Sequence[Run]) -> list[Candidate]:
    """Return a candidate for each rate, which has its runs as its entries."""
    groups: dict[Value, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.settings.get("lr")].append(run)
    options = []
    for rate, group in groups.items():
        crashed = [run.settings["seed"] for run in group if run.status == "failed"]
        values: Flat = {} if rate is None else {"lr": rate}  # a script may have no {lr}
        options.append(replace(candidate(store, values, group), failed=crashed, entries=group))
    return options
