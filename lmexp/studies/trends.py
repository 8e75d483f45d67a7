"""A sweep or a table as losses against sizes, for a forecast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmexp.errors import LmexpError
from lmexp.settings.values import Flat
from lmexp.stats import Band, Candidate, Estimate, Metric, without
from lmexp.stats.estimator import Array
from lmexp.stats.forecast import Obstacle, Trend
from lmexp.stats.rates import TUNED
from lmexp.studies.evidence import evidence
from lmexp.studies.study import FRACTION, Study, trained
from lmexp.studies.table import Table
from lmexp.wording import label

CONTEXT = "block_size"  # a power law through 1, 2, 3 and 5 promises 0.12 at 20, and it gains 0
PASSES = 4, 30  # over the same words, that are plausibly worth as much as any number of them


@dataclass(frozen=True)
class Extrapolation:
    at: Mapping[str, float]
    trend: Trend
    fixed: Flat  # the other varied keys, at their best
    rate_unfound: bool  # whether some size's best rate was not found
    band: Band
    is_context: bool = False  # whether a size is the context of lmexp's own models

    @property
    def metric(self) -> Metric:
        return self.band.metric

    @property
    def obstacle(self) -> Obstacle | None:
        """The reason why there is no forecast, or None if there is one."""
        if self.is_context:
            return Obstacle.CONTEXT
        return self.trend.obstacle(self.target, self.band.eps)

    @property
    def target(self) -> Array:
        return np.array([*self.at.values()], float)


def _scale(
    at: Mapping[str, float],
    sized: dict[Candidate, Flat],
    free: Sequence[str],
    tokens: Array,
    band: Band,
) -> Extrapolation:
    """The best candidate of each size, among those that share the best one's other values."""
    ranked = sorted((c for c in sized if c.losses and not c.diverged), key=Candidate.total)
    held = without(ranked[0].values, *at, *free) if ranked else {}
    best: dict[tuple[Any, ...], Candidate] = {}
    for candidate in (c for c in ranked if held.items() <= c.values.items()):
        best.setdefault(tuple(sized[candidate].get(key) for key in at), candidate)
    sizes = [size for every in (*best, at.values()) for size in every]
    positive = all(type(size) in (int, float) and 0 < size < 1e30 for size in sizes)
    if not (best and positive and 0 < len(at) <= 3):
        raise LmexpError(
            f"There is no forecast at '{label(at)}'. It takes one to three sizes, such as "
            "steps=200000, that are above 0 there and in every finished run."
        )
    estimate = Estimate([candidate.losses for candidate in best.values()], tokens, band)
    noise = max(estimate.seed_margin(number) or 0 for number in range(len(best)))
    unrated = any(c.at_edge or len(c.rates) == 1 for c in best.values())
    return Extrapolation(
        at,
        Trend(np.array([*best], float), estimate.mean_loss, noise, floor=band.metric.least_loss),
        held,
        unrated,
        band,
    )


def of_table(table: Table, at: Mapping[str, float], band: Band) -> Extrapolation:
    sized = {candidate: candidate.values for candidate in table.evidence.candidates}
    perfect = 1.0 if max(float(row[table.metric] or 0) for row in table.rows) < 1 else 100.0
    metric = Metric(table.metric, table.sign < 0, lowest=0.0, highest=perfect)
    return _scale(at, sized, TUNED, np.ones(1), Band(band.eps, metric))


def of_sweep(study: Study, at: Mapping[str, float], band: Band) -> Extrapolation:
    """`parameters` and `tokens` stand for whatever settings change them."""
    found, sized = evidence(study), {}
    for candidate in found.candidates:
        for run in trained(candidate.entries)[:1]:
            tokens = run.number("steps") * run.number("batch_size")
            sized[candidate] = {"parameters": run.n_params, "tokens": tokens} | run.settings
    lengths = "steps", "batch_size"
    free = [key for key in study.sizes if ("tokens" if key in lengths else "parameters") in at]
    scale, run = _scale(at, sized, [*TUNED, *free], found.tokens, band), study.best()
    scale = replace(scale, is_context=CONTEXT in at)
    if not (audit := study.audits.get(run.scored_on)):
        return scale
    every = audit["split_examples"]["train"] / max(r.number(FRACTION) for r in study.runs)
    seen, ceilings = run.number("steps") * run.number("batch_size"), []
    for passes in PASSES:
        tokens = passes * every * run.number(FRACTION)
        most = {"tokens": tokens, "steps": tokens / run.number("batch_size")}
        most[FRACTION] = seen / every  # words that are never drawn teach nothing
        ceilings.append(np.array([most.get(key, 1e40) for key in at]))
    return replace(scale, trend=replace(scale.trend, ceilings=ceilings))
