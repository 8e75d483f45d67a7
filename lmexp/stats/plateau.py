"""The ranking along one key, as a verdict on each of its values. docs/method.md explains it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from lmexp.settings.fields import Flat
from lmexp.stats.candidates import Candidate, Evidence
from lmexp.stats.estimator import ALPHA, Array, Band, Gain, Spread
from lmexp.stats.recommendation import Ranking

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


class Judgement:
    """`line` has a candidate for each value, in ascending order if the key is `ordered`."""

    def __init__(
        self,
        line: Mapping[Any, Candidate],
        tokens: Array,
        band: Band,
        ordered: bool,
        usual: Spread | None = None,
    ) -> None:
        own = [
            replace(candidate, values={"value": value}, cost=(place * ordered, 0))
            for place, (value, candidate) in enumerate(line.items())
        ]
        self.ranking = ranking = Ranking(Evidence(own, tokens, ["value"]), band, usual)
        self._points = {c: Point(c.values["value"], diverged=len(c.diverged)) for c in own}
        self.points = list(self._points.values())
        for number, candidate in enumerate(ranking.field):
            point = self._points[candidate]
            point.val_nll, point.seeds = ranking.nll[candidate], len(candidate.losses)
            point.val_margin = ranking.estimate.seed_margin(number)
        self.answer: Point | None = None  # the plateau or the winner, whose value may be None
        self.seeds_needed: float | None = None  # for the first open question; inf if none will do
        if ordered:
            self._by_size()
        else:
            self._by_choice()

    def _hope(self, decided: Callable[[int], bool]) -> None:
        have = min(len(candidate.losses) for candidate in self.ranking.field)
        needed = next((n for n in MORE_SEEDS if n > have and decided(n)), math.inf)
        self.seeds_needed = min(self.seeds_needed or math.inf, needed)

    def _beyond(self, place: int, seeds: int = 1) -> tuple[Gain, str]:
        """The most that a larger value gains over this one, and the verdict on that."""
        ranking, eps = self.ranking, self.ranking.band.eps
        ours, *larger = ranking.field[place:]
        values, _, highs = zip(*(ranking.gain(ours, c, ALPHA, seeds) for c in larger), strict=True)
        low = max(ranking.gain(ours, c, ranking.shared_alpha, seeds).low for c in larger)
        verdict = "gaining" if low > eps else "enough" if max(highs) < eps else "undecided"
        return Gain(max(values), low, max(highs)), verdict

    def _by_size(self) -> None:
        ranking, points = self.ranking, self._points
        for place, (ours, following) in enumerate(pairwise(ranking.field)):
            point, larger = points[ours], ranking.field[place + 1 :]
            (point.gain, point.gain_low, point.gain_high), point.verdict = self._beyond(place)
            point.gain_at = points[min(larger, key=ranking.nll.__getitem__)].value
            step, after = ranking.gain(ours, following), points[following]
            after.step_gain, after.step_margin = step.value, step.high - step.value
            for other in larger:
                harm = ranking.gain(other, ours, ranking.shared_alpha)
                if harm.value > ranking.band.eps and harm.low > 0:
                    points[other].harm = max(points[other].harm or 0, harm.value)
            if any(not p.seeds for p in self.points[ours.cost[0] :]):
                point.verdict = point.verdict.replace("enough", "undecided")  # it has no figure
        chosen, later = points[ranking.choice], self.points[ranking.choice.cost[0] + 1 :]
        sure = chosen.verdict == "enough" or not ranking.doubts
        if sure and later and all(point.seeds for point in later):
            return self.settle_on(chosen)
        for place, ours in enumerate(ranking.field[:-1]):
            if points[ours].verdict == "undecided" and ours.cost <= ranking.choice.cost:
                self._hope(lambda n, place=place: self._beyond(place, n)[1] != "undecided")  # type: ignore[misc]

    def settle_on(self, point: Point) -> None:
        """The plateau is the recommendation. Its loss may be too near ε to call it enough."""
        self.answer, self.seeds_needed = None if point is self.points[-1] else point, None
        if self.answer and point.verdict != "enough":
            point.verdict = "close call"

    def _by_choice(self) -> None:
        """The best was picked by looking, so every pair that could have been shares the risk."""
        ranking, best, undecided = self.ranking, self._points[self.ranking.best], []
        alpha = ALPHA / max(1, math.comb(len(ranking.field), 2))
        for candidate, point in self._points.items():
            if candidate in ranking.field and point is not best:
                found = ranking.gain(candidate, ranking.best, alpha)
                (point.gain, point.gain_low, point.gain_high), point.gain_at = found, best.value
                if found.low > 0:
                    point.verdict = "worse"
                else:
                    undecided.append(candidate)
            elif point.diverged and point is not best:
                point.verdict = "worse"
        if undecided:
            gain = ranking.gain
            self._hope(lambda n: any(gain(c, ranking.best, alpha, n).low > 0 for c in undecided))
        elif len(ranking.field) > 1 or any(point.diverged for point in self.points):
            best.verdict, self.answer = "best", best
