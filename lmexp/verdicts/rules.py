"""The rules that turn gains into verdicts. docs/method.md explains them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lmexp.data.dataset import Array
from lmexp.settings.fields import Flat
from lmexp.verdicts.statistics import ALPHA, Gain, Losses, gain, mean_nll

MORE_SEEDS = (3, 5, 8, 12, 20, 30, 50)


@dataclass
class Point:
    """One value of the key. `gain` is the most that a larger value gains over it, or for an
    unordered key what the best value gains. `step_gain` is the gain from the value before."""

    value: Any
    val_nll: float | None = None
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    verdict: str = "undecided"
    gain_at: Any = None
    step_gain: float | None = None
    step_margin: float | None = None
    val_margin: float | None = None
    train_nll: float | None = None
    seeds: int = 0
    tuned: list[Flat] = field(default_factory=list)
    diverged: int = 0  # seeds
    harm: float | None = None  # how much worse it is than a smaller value, if it surely is


@dataclass
class Judgement:
    points: list[Point]
    seeds_needed: float | None = None  # to settle the first open question; inf if none would

    @property
    def answer(self) -> Point | None:
        """The plateau or the winner. Its value may itself be None."""
        return next((point for point in self.points if point.verdict in ("enough", "best")), None)


def _points(losses: Mapping[Any, Losses], tokens: Array) -> list[Point]:
    points = [Point(value, seeds=len(by_seed)) for value, by_seed in losses.items()]
    for point in points:
        if point.seeds:
            point.val_nll, point.val_margin = mean_nll(losses[point.value], tokens)
    return points


def _verdict(gains: Sequence[Gain], eps: float) -> str:
    if any(g.low(ALPHA / len(gains)) > eps for g in gains):
        return "gaining"
    return "enough" if all(g.high() < eps for g in gains) else "undecided"


def _seeds_needed(gains: Sequence[Gain], eps: float) -> float:
    have = min(g.seeds for g in gains)
    settling = (
        n
        for n in MORE_SEEDS
        if n > have and _verdict([g.with_seeds(n) for g in gains], eps) != "undecided"
    )
    return next(settling, math.inf)


def ordered(losses: Mapping[Any, Losses], tokens: Array, eps: float) -> Judgement:
    """`losses` is in ascending order of value, and is empty for a value with no finished run."""
    points = _points(losses, tokens)
    known, needed = [point for point in points if point.seeds], None
    for i, point in enumerate(known[:-1]):
        larger = known[i + 1 :]
        gains = [gain(losses[point.value], losses[other.value], tokens) for other in larger]
        point.gain, point.gain_at = max(
            (g.value, other.value) for g, other in zip(gains, larger, strict=True)
        )
        point.gain_low = max(g.low(ALPHA / len(gains)) for g in gains)
        point.gain_high = max(g.high() for g in gains)
        point.verdict = _verdict(gains, eps)
        for g, other in zip(gains, larger, strict=True):
            if g.value < -eps and g.high(ALPHA / len(known)) < 0:
                other.harm = max(other.harm or 0, -g.value)
        larger[0].step_gain, larger[0].step_margin = gains[0].value, gains[0].margin()
        if point.verdict == "undecided" and not any(p.verdict == "enough" for p in known[:i]):
            needed = min(needed or math.inf, _seeds_needed(gains, eps))
        if point.verdict == "enough" and any(not p.seeds and p.value > point.value for p in points):
            point.verdict = "undecided"  # a larger value was tested and has no figure
    return Judgement(points, needed)


def unordered(losses: Mapping[Any, Losses], tokens: Array) -> Judgement:
    """Each value against the best. The best was picked by looking, so the intervals are
    corrected for every pair that could have been compared."""
    points = _points(losses, tokens)
    known = sorted((p for p in points if p.val_nll is not None), key=lambda p: p.val_nll or 0)
    if len(known) < 2:
        return Judgement(points)
    best, alpha, open_gains = known[0], ALPHA / (len(known) * (len(known) - 1)), []
    for point in known[1:]:
        g = gain(losses[point.value], losses[best.value], tokens)
        point.gain, point.gain_low, point.gain_high = g.value, g.low(alpha), g.high(alpha)
        point.gain_at = best.value
        if point.gain_low > 0:
            point.verdict = "worse"
        else:
            open_gains.append(g)
    if not open_gains:
        best.verdict = "best"
        return Judgement(points)
    settling = (
        n
        for n in MORE_SEEDS
        if any(n > g.seeds and g.with_seeds(n).low(alpha) > 0 for g in open_gains)
    )
    return Judgement(points, next(settling, math.inf))
