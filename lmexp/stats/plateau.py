"""The ranking along one key, as a verdict on each of its values. docs/method.md explains it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import pairwise
from typing import Any

from lmexp.settings.values import Flat
from lmexp.stats.candidates import Candidate, Evidence, grouped_without, without
from lmexp.stats.estimator import ALPHA, Array, Spread
from lmexp.stats.metric import Band, Gain
from lmexp.stats.ranking import Ranking
from lmexp.stats.rates import Chooser

TUNED = ("lr", "weight_decay")
Line = Mapping[Any, Candidate]


class Verdict(StrEnum):
    """What the runs show about one value of a key."""

    ENOUGH = "enough"  # no larger value gains ε
    GAINING = "gaining"  # some larger value gains more than ε
    CLOSE_CALL = "close call"  # it is the settled choice, but a gain is too near ε for ENOUGH
    BEST = "best"  # of a key without an order: all the other values are WORSE
    WORSE = "worse"
    UNDECIDED = "undecided"


@dataclass
class Point:
    """One value of the key. `gain` is the most that a larger value gains over it, or for an
    unordered key what the best value gains. `step_gain` is the gain from the value before."""

    value: Any
    val_nll: float | None = None
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    verdict: Verdict = Verdict.UNDECIDED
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
        self, line: Line, tokens: Array, band: Band, ordered: bool, usual: Spread | None = None
    ) -> None:
        own = [
            replace(candidate, values={"value": value}, cost=(place * ordered, 0))
            for place, (value, candidate) in enumerate(line.items())
        ]
        self.line, self.ordered = line, ordered
        self.settled = False  # whether the whole answer is, and lies on this line
        self.ranking = ranking = Ranking(Evidence(own, tokens, ["value"]), band, usual)
        self._points = {c: Point(c.values["value"], diverged=len(c.diverged)) for c in own}
        self.points = list(self._points.values())
        for number, candidate in enumerate(ranking.contenders):
            point = self._points[candidate]
            point.val_nll, point.seeds = ranking.mean_loss[candidate], len(candidate.losses)
            point.val_margin = ranking.estimate.seed_margin(number)
        self.answer: Point | None = None  # the plateau or the winner, whose value may be None
        if ordered:
            self._by_size()
        else:
            self._by_choice()

    def _beyond(self, place: int) -> tuple[Gain, Verdict]:
        """The most that a larger value gains over this one, and the verdict on that."""
        ranking, eps = self.ranking, self.ranking.band.eps
        ours, *larger = ranking.contenders[place:]
        values, _, highs = zip(*(ranking.gain(ours, c) for c in larger), strict=True)
        low = max(ranking.gain(ours, c, ranking.shared_alpha).low for c in larger)
        verdict = (
            Verdict.GAINING
            if low > eps
            else Verdict.ENOUGH
            if max(highs) < eps
            else Verdict.UNDECIDED
        )
        return Gain(max(values), low, max(highs)), verdict

    def _by_size(self) -> None:
        ranking, points = self.ranking, self._points
        for place, (ours, following) in enumerate(pairwise(ranking.contenders)):
            point, larger = points[ours], ranking.contenders[place + 1 :]
            (point.gain, point.gain_low, point.gain_high), point.verdict = self._beyond(place)
            point.gain_at = points[min(larger, key=ranking.mean_loss.__getitem__)].value
            step, after = ranking.gain(ours, following), points[following]
            after.step_gain, after.step_margin = step.value, step.high - step.value
            for other in larger:
                harm = ranking.gain(other, ours, ranking.shared_alpha)
                if harm.value > ranking.band.eps and harm.low > 0:
                    points[other].harm = max(points[other].harm or 0, harm.value)
            if any(not p.seeds for p in self.points[int(ours.cost[0]) :]):
                point.verdict = (
                    Verdict.UNDECIDED if point.verdict == Verdict.ENOUGH else point.verdict
                )
        chosen, later = points[ranking.choice], self.points[int(ranking.choice.cost[0]) + 1 :]
        sure = chosen.verdict == Verdict.ENOUGH or not ranking.doubts
        if sure and later and all(point.seeds for point in later):
            self._settle_on(chosen)

    def agree_with(self, choice: Candidate) -> None:
        """With a recommendation that is settled."""
        for point, own in zip(self.points, self.line.values(), strict=True):
            if without(own.values, *TUNED) == without(choice.values, *TUNED) and point.seeds:
                self.settled = True
                if self.ordered:
                    self._settle_on(point)

    def _settle_on(self, point: Point) -> None:
        """The plateau is the recommendation. Its loss may be too near ε to call it enough."""
        self.answer = None if point is self.points[-1] else point
        if self.answer and point.verdict != Verdict.ENOUGH:
            point.verdict = Verdict.CLOSE_CALL

    def _by_choice(self) -> None:
        """The best was picked by looking, so every pair that could have been shares the risk."""
        ranking, best = self.ranking, self._points[self.ranking.best]
        alpha = ALPHA / max(1, math.comb(len(ranking.contenders), 2))
        others = {c: point for c, point in self._points.items() if point is not best}
        for candidate, point in others.items():
            if candidate in ranking.contenders:
                found = ranking.gain(candidate, ranking.best, alpha)
                (point.gain, point.gain_low, point.gain_high), point.gain_at = found, best.value
            if (point.gain_low or 0) > 0 or (point.diverged and not point.seeds):
                point.verdict = Verdict.WORSE
        if {p.verdict for p in others.values() if p.seeds or p.diverged} == {Verdict.WORSE}:
            best.verdict, self.answer = Verdict.BEST, best


def along(
    key: str, options: Sequence[Candidate], choose: Chooser, judge: Callable[[Line], Judgement]
) -> Iterator[tuple[Flat, Judgement]]:
    """Each combination of the other keys, and its judgement at the best tuned settings."""
    tuned = [other for other in TUNED if other != key]
    groups = grouped_without((option for option in options if key in option.values), key, *tuned)
    held = [without(group[0].values, key, *tuned) for group in groups]
    # A model that lacks one of the held keys is on the line for each of its values.
    pairs, most = [*zip(held, groups, strict=True)], max(map(len, held), default=0)
    lacking = [(own, some) for own, some in pairs if len(own) < most]
    for fixed, group in pairs:
        shared = [option for own, some in lacking if own.items() < fixed.items() for option in some]
        by_value: dict[Any, list[Candidate]] = {}
        for option in shared + group:
            by_value.setdefault(option.values[key], []).append(option)
        numeric = all(isinstance(value, int | float) for value in by_value)
        line = {v: choose(by_value[v]) for v in (sorted(by_value) if numeric else by_value)}
        if len(line) > 1 and any(candidate.losses for candidate in line.values()):
            judgement = judge(line)
            for point, own in zip(judgement.points, line.values(), strict=True):
                best = {name: own.values[name] for name in tuned if name in own.values}
                point.tuned = [best] if best and point.seeds else []
            yield fixed, judgement
