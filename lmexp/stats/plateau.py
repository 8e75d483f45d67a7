"""The ranking along one key, as a verdict on each of its values. docs/method.md explains it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from lmexp.settings.values import Flat
from lmexp.stats.candidates import Candidate, Evidence, grouped_without, without
from lmexp.stats.estimator import ALPHA, Array, Spread
from lmexp.stats.metric import Band
from lmexp.stats.ranking import Ranking
from lmexp.stats.rates import TUNED, Chooser

Line = Mapping[Any, Candidate]  # a candidate for each value of one key


class Verdict(StrEnum):
    """What the runs show about one value of a key."""

    ENOUGH = "enough"  # no larger value gains ε
    GAINING = "gaining"  # some larger value gains more than ε
    CLOSE_CALL = "close call"  # it is the settled choice, but a gain is too near ε for ENOUGH
    BEST = "best"  # the key has no order, and all its other values are WORSE
    WORSE = "worse"
    UNDECIDED = "undecided"


@dataclass
class Point:
    """One value of the key, with its scores and its verdict.

    `gain` is the most that a larger value gains over it. If the key has no order, it is what the
    best value gains.
    """

    value: Any
    val_nll: float | None = None
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    verdict: Verdict = Verdict.UNDECIDED
    gain_at: Any = None  # the value that has that gain
    step_gain: float | None = None  # the gain from the value before
    step_margin: float | None = None
    val_margin: float | None = None
    train_nll: float | None = None
    seeds: int = 0  # the number that score it; zero if it is not ranked
    tuned: list[Flat] = field(default_factory=list)
    diverged: int = 0  # the number of seeds
    harm: float | None = None  # how much worse it is than a smaller value, if it surely is


def risk_of_a_choice(values: int) -> float:
    """Return the risk at which one of so many values of an unordered key may be called worse.

    The best was picked by looking, so every pair that could have been shares the risk.
    """
    return ALPHA / max(1, math.comb(values, 2))


class Judgement:
    """The verdicts on the values of one key. If it is `ordered`, the line must be ascending.

    `answer` is the point of the plateau or of the winner, if there is one. It is a point and not a
    value, because None can be a value. `settled` says whether the sweep's whole answer is settled
    and lies on this line.
    """

    def __init__(
        self, line: Line, tokens: Array, band: Band, ordered: bool, usual: Spread | None = None
    ) -> None:
        self.line = line
        self.ordered = ordered
        self.answer: Point | None = None
        self.settled = False
        self.step_lows: dict[Any, float] = {}  # by value, at the risk of a verdict's lower bound

        # The recommendation's own rule judges the line, as a sweep of this one key.
        self._points: dict[Candidate, Point] = {}
        for place, (value, candidate) in enumerate(line.items()):
            cost = place if ordered else 0
            on_line = replace(candidate, values={"value": value}, cost=(cost, 0))
            self._points[on_line] = Point(value, diverged=len(candidate.diverged))
        self.points = list(self._points.values())
        self.ranking = Ranking(Evidence(list(self._points), tokens, sizes=["value"]), band, usual)

        self._add_scores()
        if ordered:
            self._judge_sizes()
        else:
            self._judge_choices()

    def _add_scores(self) -> None:
        for number, candidate in enumerate(self.ranking.contenders):
            point = self._points[candidate]
            point.val_nll = self.ranking.mean_loss[candidate]
            point.val_margin = self.ranking.estimate.seed_margin(number)
            point.seeds = len(candidate.losses)

    def _judge_sizes(self) -> None:
        contenders = self.ranking.contenders
        for place, candidate in enumerate(contenders[:-1]):
            larger = contenders[place + 1 :]
            self._judge_size(candidate, larger)
            self._add_step(candidate, larger[0])
            self._add_harms(candidate, larger)

        choice = self.ranking.choice
        is_sure = self._points[choice].verdict is Verdict.ENOUGH or not self.ranking.doubts
        if is_sure and self._larger_are_ranked(choice) and not choice.diverged:
            self._settle_on(self._points[choice])

    def _judge_size(self, candidate: Candidate, larger: Sequence[Candidate]) -> None:
        """Find the most that a larger value gains over this one, and give the verdict on that."""
        ranking = self.ranking
        gains = [ranking.gain(candidate, other) for other in larger]
        # To gain, one larger value is enough, so they share the risk of the lower bound.
        lows = [ranking.gain(candidate, other, ranking.shared_alpha).low for other in larger]
        best_larger = min(larger, key=lambda other: ranking.mean_loss[other])

        point = self._points[candidate]
        point.gain = max(gain.value for gain in gains)
        point.gain_low = max(lows)
        point.gain_high = max(gain.high for gain in gains)
        point.gain_at = self._points[best_larger].value
        if point.gain_low > ranking.band.eps:
            point.verdict = Verdict.GAINING
        elif point.gain_high < ranking.band.eps and self._larger_are_ranked(candidate):
            point.verdict = Verdict.ENOUGH

    def _larger_are_ranked(self, candidate: Candidate) -> bool:
        """Say whether every larger value has a score. One that has none might gain any amount."""
        place = list(self._points).index(candidate)
        return all(point.seeds for point in self.points[place + 1 :])

    def _add_step(self, candidate: Candidate, following: Candidate) -> None:
        step = self.ranking.gain(candidate, following)
        point = self._points[following]
        point.step_gain = step.value
        point.step_margin = step.high - step.value
        shared = self.ranking.gain(candidate, following, self.ranking.shared_alpha)
        self.step_lows[point.value] = shared.low

    def _add_harms(self, candidate: Candidate, larger: Sequence[Candidate]) -> None:
        """Mark the larger values that are surely worse than this one, by more than ε."""
        for other in larger:
            harm = self.ranking.gain(other, candidate, self.ranking.shared_alpha)
            if harm.value > self.ranking.band.eps and harm.low > 0:
                point = self._points[other]
                point.harm = max(point.harm or 0, harm.value)

    def _settle_on(self, point: Point) -> None:
        """Make this point the plateau. The largest value is none, since it may still gain."""
        if point is self.points[-1]:
            self.answer = None
            return
        self.answer = point
        if point.verdict is not Verdict.ENOUGH:
            point.verdict = Verdict.CLOSE_CALL

    def _judge_choices(self) -> None:
        ranking = self.ranking
        best = self._points[ranking.best]
        alpha = risk_of_a_choice(len(ranking.contenders))

        verdicts = set()
        for candidate, point in self._points.items():
            if point is best:
                continue
            if point.seeds:
                gain = ranking.gain(candidate, ranking.best, alpha)
                point.gain, point.gain_low, point.gain_high = gain
                point.gain_at = best.value
                if gain.low > 0:
                    point.verdict = Verdict.WORSE
            elif point.diverged:
                point.verdict = Verdict.WORSE
            verdicts.add(point.verdict)
        if verdicts == {Verdict.WORSE} and not best.diverged:
            best.verdict = Verdict.BEST
            self.answer = best

    def withhold(self) -> None:
        """Take back the answer and every verdict, for runs that cannot be trusted to show them."""
        self.answer = None
        self.settled = False
        for point in self.points:
            point.verdict = Verdict.UNDECIDED
            point.harm = None

    def agree_with(self, choice: Candidate) -> None:
        """Take over a settled recommendation, if it lies on this line."""
        for point, candidate in zip(self.points, self.line.values(), strict=True):
            is_choice = without(candidate.values, *TUNED) == without(choice.values, *TUNED)
            if is_choice and point.seeds:
                self.settled = True
                if self.ordered:
                    self._settle_on(point)


def along(
    key: str, options: Sequence[Candidate], choose: Chooser, judge: Callable[[Line], Judgement]
) -> Iterator[tuple[Flat, Judgement]]:
    """Judge `key` for each combination of the other keys, and yield that with the judgement.

    Each value counts at the tuned settings that `choose` finds best for it.
    """
    tuned = [name for name in TUNED if name != key]
    for fixed, group in _combinations(key, tuned, options):
        line = _line(key, group, choose)
        if len(line) < 2 or not any(candidate.losses for candidate in line.values()):
            continue
        judgement = judge(line)
        for point, candidate in zip(judgement.points, line.values(), strict=True):
            settings = {name: candidate.values[name] for name in tuned if name in candidate.values}
            if settings and point.seeds:
                point.tuned = [settings]
        yield fixed, judgement


def _combinations(
    key: str, tuned: Sequence[str], options: Sequence[Candidate]
) -> Iterator[tuple[Flat, list[Candidate]]]:
    """Yield each combination of the other keys' values, with the options that have it."""

    def fixed_in(group: Sequence[Candidate]) -> Flat:
        return without(group[0].values, key, *tuned)

    having_key = [option for option in options if key in option.values]
    groups = grouped_without(having_key, key, *tuned)
    most_keys = max((len(fixed_in(group)) for group in groups), default=0)
    lacking_keys = [group for group in groups if len(fixed_in(group)) < most_keys]
    for group in groups:
        fixed = fixed_in(group)
        # A model that lacks one of the other keys is on the line for each of that key's values.
        shared = []
        for other in lacking_keys:
            if fixed_in(other).items() < fixed.items():
                shared += other
        yield fixed, shared + group


def _line(key: str, options: Sequence[Candidate], choose: Chooser) -> Line:
    """Choose one option for each value of `key`. Numbers are put in ascending order."""
    by_value: dict[Any, list[Candidate]] = {}
    for option in options:
        by_value.setdefault(option.values[key], []).append(option)
    values = list(by_value)
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    line = {}
    for value in values:
        best = choose(by_value[value])
        if best.awaits_rate and key != "lr":
            best = replace(best, losses={})  # its loss may only show that its best rate is missing
        line[value] = best
    return line
