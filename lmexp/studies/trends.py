"""A sweep or a table as losses against sizes, for a forecast."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from lmexp.errors import LmexpError
from lmexp.settings.values import Flat
from lmexp.stats import Band, Candidate, Estimate, Metric, without
from lmexp.stats.estimator import Array
from lmexp.stats.forecast import Obstacle, Trend
from lmexp.stats.rates import TUNED
from lmexp.store import Run
from lmexp.studies.evidence import evidence
from lmexp.studies.study import FRACTION, Study, trained
from lmexp.tables.table import ONE_WORD, Table
from lmexp.wording import label

CONTEXT = "block_size"  # a power law through 1, 2, 3 and 5 promises 0.12 at 20, and it gains 0
LENGTHS = ("steps", "batch_size")  # the settings that decide how many tokens a run sees
PASSES = (4, 30)  # over the same words, that are plausibly worth as much as any number of them
HARMLESS_PASSES = 4  # up to this many, repeated words are about as good as new ones
# Trained to the end, a model does better on its training words than on others by about its
# parameters per training token. Above this many, that outweighs what is left to gain.
ROOM_TO_MEMORISE = 0.25
MOST_KEYS = 3
MOST_SIZES = 1000  # of a table, since the self-test fits a curve for each of the largest
LARGEST_SIZE = 1e30
NO_CEILING = 1e40  # so far above any size that it has no effect


@dataclass(frozen=True)
class Extrapolation:
    """The question what the loss would be `at` some sizes, with the trend that may answer it."""

    at: Mapping[str, float]
    trend: Trend
    fixed: Flat  # the other varied keys, at their best values
    rate_unfound: bool  # whether some size's best rate was not found
    band: Band
    is_context: bool = False  # whether a size is the context of lmexp's own models
    passes: float | None = None  # over the training words at the target, if that is known
    can_memorise: bool = False  # whether at the target it has the room and the passes for that

    @property
    def metric(self) -> Metric:
        return self.band.metric

    @property
    def target(self) -> Array:
        return np.array(list(self.at.values()), float)

    @property
    def obstacle(self) -> Obstacle | None:
        """The reason why there is no forecast, or None if there is one."""
        if self.is_context:
            return Obstacle.CONTEXT
        if obstacle := self.trend.obstacle(self.target, self.band.eps):
            return obstacle
        return Obstacle.OVERFITS if self._may_overfit() else None

    def _may_overfit(self) -> bool:
        if (self.target <= self.trend.sizes.max(axis=0)).all():
            return False  # the runs themselves show what happens there
        if self.passes is not None and self.passes <= HARMLESS_PASSES:
            return False  # the two losses part only because the two sets of words differ
        return self.can_memorise or self.trend.memorises(self.target, self.band.eps)


def of_table(table: Table, at: Mapping[str, float]) -> Extrapolation:
    """Extrapolate a table. A configuration that failed on some seed takes no part."""
    if len(set(table.sheet.rows(list(at)))) > MOST_SIZES:
        raise LmexpError(
            f"The limit of a forecast is {MOST_SIZES:,} different sizes. Choose fewer with --where."
        )
    candidates = table.evidence_of(table.options).candidates
    settings = {replace(candidate, entries=()): candidate.values for candidate in candidates}
    extrapolation = _scale(at, settings, TUNED, ONE_WORD, table.band)
    return replace(extrapolation, fixed=table.named(extrapolation.fixed))


def of_sweep(study: Study, at: Mapping[str, float], band: Band) -> Extrapolation:
    """Extrapolate a sweep. `parameters` and `tokens` stand for whatever settings change them."""
    sweep_evidence = evidence(study)
    settings = {}
    for candidate in sweep_evidence.candidates:
        if runs := trained(candidate.entries):
            settings[candidate] = _totals(runs[0]) | runs[0].settings

    free_keys = list(TUNED)
    for key in study.sizes:
        total = "tokens" if key in LENGTHS else "parameters"
        if total in at and not study.sweep.script:
            free_keys.append(key)

    extrapolation = _scale(at, settings, free_keys, sweep_evidence.tokens, band)
    extrapolation = replace(extrapolation, is_context=CONTEXT in at)
    best = study.best()
    audit = study.audits.get(best.scored_on)
    if not audit:
        return extrapolation
    audited_share = max(run.number(FRACTION) for run in study.runs)
    tokens_in_list = audit["split_examples"]["train"] / audited_share
    trend = replace(extrapolation.trend, ceilings=_ceilings(at, best, tokens_in_list))

    training_tokens = tokens_in_list * at.get(FRACTION, best.number(FRACTION))
    passes = _tokens_seen_at(at, best) / training_tokens
    has_room = _parameters_at(at, best) / training_tokens > ROOM_TO_MEMORISE
    only_adds_words = at.keys() == {FRACTION}
    can_memorise = has_room and passes > max(PASSES) and not only_adds_words
    return replace(extrapolation, trend=trend, passes=passes, can_memorise=can_memorise)


def _scale(
    at: Mapping[str, float],
    settings: Mapping[Candidate, Flat],
    free_keys: Sequence[str],
    tokens: Array,
    band: Band,
) -> Extrapolation:
    """Take the best candidate of each size, among those that share the best one's other values.

    `settings` has each candidate's sizes. The `free_keys` may differ from one size to the next.
    """
    stable = [candidate for candidate in settings if candidate.losses and not candidate.diverged]
    complete = [candidate for candidate in stable if not candidate.awaits_rate]
    ranked = sorted(complete, key=Candidate.total)
    fixed = without(ranked[0].values, *at, *free_keys) if ranked else {}
    by_size: dict[tuple[Any, ...], Candidate] = {}
    for candidate in ranked:
        if fixed.items() <= candidate.values.items():
            sizes = tuple(settings[candidate].get(key) for key in at)
            by_size.setdefault(sizes, candidate)
    _check_sizes(at, list(by_size))

    points = list(by_size.values())
    estimate = Estimate([candidate.losses for candidate in points], tokens, band)
    trend = Trend(
        sizes=np.array(list(by_size), float),
        losses=estimate.mean_loss,
        noise=max(estimate.seed_margin(number) or 0 for number in range(len(points))),
        floor=band.metric.least_loss,
        training_losses=_training_losses(points),
    )
    rate_unfound = any(candidate.at_edge or len(candidate.rates) == 1 for candidate in points)
    return Extrapolation(at, trend, fixed, rate_unfound, band)


def _training_losses(points: Sequence[Candidate]) -> Array | None:
    """Return each candidate's mean loss on its training words, if its runs recorded that."""
    means = []
    for candidate in points:
        recorded = [run.metrics.train_nll for run in trained(candidate.entries)]
        losses = [loss for loss in recorded if loss is not None]
        if not losses:
            return None
        means.append(fmean(losses))
    return np.array(means)


def _check_sizes(at: Mapping[str, float], tried: Sequence[tuple[Any, ...]]) -> None:
    """Refuse a forecast unless its keys are sizes, both at the target and in the runs."""
    values = list(at.values())
    for sizes in tried:
        values += sizes
    are_sizes = all(type(value) in (int, float) and 0 < value < LARGEST_SIZE for value in values)
    if not (tried and are_sizes and 1 <= len(at) <= MOST_KEYS):
        raise LmexpError(
            f"There is no forecast at '{label(at)}'. It takes one to three sizes, such as "
            "steps=200000, that are above 0 there and in every finished run."
        )


def _totals(run: Run) -> Flat:
    if run.script:
        return {}
    return {"parameters": run.n_params, "tokens": _tokens_seen(run)}


def _tokens_seen(run: Run) -> float:
    return run.number("steps") * run.number("batch_size")


def _tokens_seen_at(at: Mapping[str, float], run: Run) -> float:
    """Return the number of tokens that the run would see, if it had the target's sizes."""
    steps = at.get("steps", run.number("steps"))
    batch_size = at.get("batch_size", run.number("batch_size"))
    return at.get("tokens", steps * batch_size)


def _parameters_at(at: Mapping[str, float], run: Run) -> float:
    """Estimate the run's parameters at the target, as if they grew in step with each size."""
    if "parameters" in at:
        return at["parameters"]
    model_sizes = at.keys() - {"tokens", FRACTION, *LENGTHS}
    return run.n_params * math.prod(at[key] / run.number(key) for key in model_sizes)


def _ceilings(at: Mapping[str, float], best: Run, tokens_in_list: float) -> list[Array]:
    """Return the plausible sizes at which the words have run out."""
    ceilings = []
    for passes in PASSES:
        useful_tokens = passes * tokens_in_list * best.number(FRACTION)
        by_key = {
            "tokens": useful_tokens,
            "steps": useful_tokens / best.number("batch_size"),
            FRACTION: _tokens_seen(best) / tokens_in_list,  # words never drawn teach nothing
        }
        ceilings.append(np.array([by_key.get(key, NO_CEILING) for key in at]))
    return ceilings
