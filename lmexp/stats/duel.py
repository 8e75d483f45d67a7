"""A challenger against a champion: the bounds that drop it, and those that crown it.

docs/method.md explains the rules.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import NamedTuple

from scipy.special import fdtri as f_quantile

from lmexp.settings.values import Value
from lmexp.stats.candidates import Candidate
from lmexp.stats.estimator import Array, Estimate, Losses, Spread
from lmexp.stats.metric import Band, Gain
from lmexp.stats.rate_curve import RateCurve, is_deciding


class Risk(NamedTuple):
    """The one-sided risk that a single look is wrong, from each source of noise.

    A challenge looks at its bounds after every run. Each look gives the seeds another chance to
    mislead, so their risk must be smaller than the whole challenge's. The validation words are the
    same at every look.
    """

    seeds: float
    words: float


DROP_RISK = Risk(seeds=0.008, words=0.05)  # 5% in all: a wrong rejection only loses an idea
CROWN_RISK = Risk(seeds=0.001, words=0.005)  # 0.5% in all: a wrong crown is a false claim
FEWEST_TO_DEFEND = 3  # finished seeds, before the champion can be counted at another rate
RUINOUS = 10  # a seed is ruined this far behind, in ε or in deviations, whichever is larger
OUTLYING = 0.001  # a spread is unlike the champion's if chance gives one so large less often


class Experience(NamedTuple):
    """What the earlier challenges of a series have shown."""

    spreads: Sequence[Spread] = ()  # over the seeds of each challenger that had several
    bends: Sequence[float] = ()  # what halving its best rate cost each one

    @property
    def bend(self) -> float | None:
        return median(self.bends) if self.bends else None


def deciding(option: Candidate) -> Losses:
    """Return the option's losses on the deciding seeds, which had no part in choosing a rate."""
    return {seed: row for seed, row in option.losses.items() if is_deciding(seed)}


def failed_seeds(option: Candidate) -> list[Value]:
    return [*option.diverged, *option.failed]


def spread_of(option: Candidate, tokens: Array, band: Band) -> Spread | None:
    """Return how the option's loss varies over its deciding seeds, if it has two or more."""
    losses = deciding(option)
    return Estimate([losses], tokens, band).usual if len(losses) > 1 else None


def pooled(spreads: Sequence[Spread]) -> Spread:
    """Average the spreads, each weighted by its degrees of freedom."""
    freedom = sum(spread.freedom for spread in spreads)
    score = sum(spread.score * spread.freedom for spread in spreads) / freedom
    scatter = sum(spread.scatter * spread.freedom for spread in spreads) / freedom
    return Spread(score, scatter, freedom)


@dataclass(frozen=True)
class Duel:
    """What the runs so far show. Each side has a candidate for every rate that it has tried."""

    challenger: Sequence[Candidate]
    champion: Sequence[Candidate]  # at its own rate first; empty if the series has none yet
    tokens: Array  # the number in each validation word
    band: Band
    experience: Experience

    @cached_property
    def curve(self) -> RateCurve:
        return RateCurve(self.challenger, self.tokens, self.band, self.experience.bend)

    @cached_property
    def noise(self) -> Spread:
        """The series' spread over seeds, or the champion's own if that is larger."""
        of_champion = spread_of(self.champion[0], self.tokens, self.band)
        assert of_champion
        alike = [other for other in self.experience.spreads if self._is_like(other, of_champion)]
        of_series = pooled(alike or [of_champion])
        if of_series.score >= of_champion.score:
            return of_series
        return of_champion._replace(freedom=of_series.freedom)

    def _is_like(self, spread: Spread, of_champion: Spread) -> bool:
        """Say whether an earlier challenger's spread tells anything about edits of this champion.

        Otherwise one edit with a ruined seed would widen every later interval of the series.
        """
        by_chance = f_quantile(spread.freedom, of_champion.freedom, 1 - OUTLYING)
        return bool(spread.score <= max(by_chance * of_champion.score, self.band.eps**2))

    @cached_property
    def defender(self) -> Candidate:
        """The champion at the rate where it does best, judged on the seeds that finished."""
        at_own_rate, *others = self.champion
        known = [option for option in others if len(option.losses) >= FEWEST_TO_DEFEND]
        return min([at_own_rate, *known], key=Candidate.total)

    def hopeful_gain(self, option: Candidate, seeds: int = 1) -> Gain:
        """Return the gain with the bounds that decide whether to drop the challenger.

        Its tuning seeds count too, since they can only flatter it. With `seeds`, these are the
        bounds to expect once each side has that many.
        """
        estimate = Estimate(
            [self.defender.losses, option.losses], self.tokens, self.band, self.noise
        )
        return estimate.gain(0, 1, DROP_RISK.seeds, seeds, DROP_RISK.words)

    def proven_gain(self, option: Candidate, seeds: int = 1) -> Gain:
        """Return the gain with the bounds that decide a crown, against the champion at any rate."""
        rivals = dict.fromkeys([self.champion[0], self.defender])
        gains = [self._paired_gain(rival, option, seeds) for rival in rivals]
        return min(gains, key=lambda gain: gain.low)

    def _paired_gain(self, champion: Candidate, option: Candidate, seeds: int) -> Gain:
        """Return the gain over one of the champion's rates, on the deciding seeds that both have.

        The series' noise may not be this challenger's, so it counts only if it is the larger.
        """
        losses = deciding(option)
        shared = {seed: row for seed, row in champion.losses.items() if seed in losses}
        if len(shared) < FEWEST_TO_DEFEND:
            shared = dict(champion.losses)
        gains = []
        for usual in (None, self.noise):
            estimate = Estimate([shared, losses], self.tokens, self.band, usual)
            gains.append(estimate.gain(0, 1, CROWN_RISK.seeds, seeds, CROWN_RISK.words))
        return min(gains, key=lambda gain: gain.low)

    def surely_beats(self, option: Candidate, rival: Candidate) -> bool:
        """Say whether its gain over the champion at one rate is enough for a crown."""
        return self._paired_gain(rival, option, 1).low > self.band.lower

    @property
    def better_rate(self) -> Candidate | None:
        """The champion at another rate, if it does more than ε better there than at its own."""
        lead = (self.champion[0].total() - self.defender.total()) / self.tokens.sum()
        return self.defender if lead > self.band.eps else None

    def standard_error(self, option: Candidate) -> float:
        """Return how far more seeds are likely to move the estimated gain."""
        unrounded = replace(self.band, metric=replace(self.band.metric, rounding=0.0))
        estimate = Estimate(
            [self.defender.losses, option.losses], self.tokens, unrounded, self.noise
        )
        # Bounds at these one-sided risks are one deviation from the seeds, and none from the words.
        one_deviation = 0.16
        no_margin = 0.5
        gain = estimate.gain(0, 1, one_deviation, word_alpha=no_margin)
        return gain.high - gain.value

    def ruined_seeds(self, option: Candidate) -> list[Value]:
        """Return the seeds that finished, but far behind both the champion and its other seeds."""
        if len(option.losses) < FEWEST_TO_DEFEND:
            return []
        tokens = self.tokens.sum()
        losses = {seed: option.total([seed]) / tokens for seed in option.losses}
        expected = max(median(losses.values()), self.defender.total() / tokens)
        too_far = RUINOUS * max(self.band.eps, math.sqrt(self.noise.score))
        return [seed for seed, loss in losses.items() if loss > expected + too_far]
