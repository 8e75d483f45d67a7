"""The runs that find a challenger's best rate, one at a time, so that a loser costs few.

The *bend* is the loss that halving the best rate usually costs in this series. A *lead* is how far
the best rate is ahead of a neighbouring one. The *cliff* is the next higher rate, if it diverged.
"""

import math
from collections.abc import Iterable

from lmexp.search.rates import HIGHEST_RATE, LEAP, STEEP
from lmexp.settings.values import Flat
from lmexp.stats import Candidate
from lmexp.stats.candidates import LOWEST_RATE
from lmexp.stats.duel import Duel, failed_seeds
from lmexp.stats.ranking import FAR
from lmexp.stats.rate_curve import FAR_LOWER, FIRST_DECIDING_SEED, rounded, tuning_seeds

FLATTEST = 1 / 4  # of the series' bend; an edit's curve is allowed to be this much flatter
SURE = 1.645  # deviations, for a one-sided risk of 5%
MOST_TIE_SEEDS = 4
MOST_DOUBT_SEEDS = 3
CLIFF_SEEDS = 3


def runs_at(option: Candidate, seeds: Iterable[int]) -> list[Flat]:
    """Return the runs at the option's rate on those of the seeds that it has not had."""
    had = {*option.losses, *failed_seeds(option)}
    return [option.values | {"seed": seed} for seed in seeds if seed not in had]


def _first_run_at(rate: float, seed: int = 0) -> list[Flat]:
    return [{"lr": rounded(rate), "seed": seed}]


class RateSearch:
    """Each public method asks one question about the rate, which `challenge.py` puts in order.

    A method that returns runs returns an empty list if it has nothing to ask for.
    """

    def __init__(self, duel: Duel, rates_are_alike: bool) -> None:
        self._duel = duel
        self._curve = duel.curve
        self._bend = duel.experience.bend if rates_are_alike and duel.champion else None

    def after_divergence(self) -> list[Flat]:
        """Find out whether a lower rate cures a divergence, or some seeds fail at any rate."""
        curve = self._curve
        if curve.ceiling == math.inf:
            return []
        at_ceiling = curve.options[curve.ceiling]
        if curve.highest_finished >= curve.ceiling:  # so it is the seed, and not only the rate
            return self._far_lower(at_ceiling)
        if curve.best is not None:
            return []
        first_rate = max(curve.options)
        has_leapt_twice = curve.ceiling * FAR_LOWER**2 <= first_rate
        if has_leapt_twice:
            second_rate = sorted(curve.options)[-2]
            if another_seed := runs_at(curve.options[second_rate], [1]):
                return another_seed
        if curve.ceiling <= LOWEST_RATE:
            return []
        return _first_run_at(curve.ceiling / LEAP)

    def _far_lower(self, option: Candidate) -> list[Flat]:
        """Try a seed that has diverged at an eighth of the rate, unless it has finished lower."""
        assert option.rate
        seed = option.diverged[0]
        assert isinstance(seed, int)
        if not any(seed in lower.losses for lower in self._curve.usable.values()):
            return _first_run_at(option.rate / LEAP, seed)
        return [] if self._curve.best else _first_run_at(option.rate / 2)

    def is_hopeless(self) -> bool:
        """Say whether two rates already show that no rate could make it anything but worse.

        That takes a slope between them like the one that the series has seen below its best rates.
        A steeper or a flatter one means that the edit has moved the best rate, perhaps far.
        """
        curve = self._curve
        if not self._bend or self._bend <= 0 or not curve.best or curve.is_found:
            return False
        lower = curve.neighbours.lower
        if lower is None:
            return False
        slope = curve.leads[lower]
        chance = SURE * self._noise_of_a_lead(1)
        if not self._bend / 3 < slope < self._bend + chance:
            return False
        if self._may_be_on_a_plateau():
            return False
        # A parabola that has this slope midway between the two rates, and bends only gently.
        bend = FLATTEST * self._bend
        doublings_to_go = max((slope + chance) / (2 * bend) - 0.5, 0)
        room = bend * doublings_to_go**2
        gain = self._duel.hopeful_gain(curve.usable[curve.best])
        return gain.high + room < -self._duel.band.lower

    def to_find_it(self) -> list[Flat]:
        """Walk downhill until a lower and a higher rate have both done worse."""
        curve = self._curve
        assert curve.best
        lower, higher = curve.neighbours
        if lower is None and curve.best > LOWEST_RATE:
            return _first_run_at(curve.best / self._stride(higher))
        if higher is None and curve.best < HIGHEST_RATE:
            return _first_run_at(curve.best * self._stride(lower))
        has_been_far_lower = min(curve.options) * FAR_LOWER <= curve.best
        if self._may_be_on_a_plateau() and not has_been_far_lower:
            return _first_run_at(curve.best / LEAP)
        return []

    def _stride(self, behind: float | None) -> int:
        """Return the factor of the next step. `behind` is the rate that the walk has come from.

        It is 4 and not 2 at the edge of the rates tried, if the last step gained a lot.
        """
        curve = self._curve
        at_edge = curve.best in (min(curve.options), max(curve.options))
        steep = max(STEEP * self._duel.band.eps, 3 * (self._bend or 0))
        return 4 if at_edge and behind in curve.leads and curve.leads[behind] > steep else 2

    def _may_be_on_a_plateau(self) -> bool:
        """Say whether the challenger may be far behind only because all its rates are far too high.

        Rates that are much too high can all do about as badly, and so hide the best one.
        """
        curve = self._curve
        if not self._duel.champion or not curve.best:
            return False
        behind = -self._duel.hopeful_gain(curve.usable[curve.best]).value
        if behind <= FAR * self._duel.band.eps:
            return False
        if not self._bend or self._bend <= 0:
            return True
        is_flat = max(curve.leads.values(), default=0) < self._bend / 3
        cost_of_a_leap = self._bend * math.log2(LEAP) ** 2
        return is_flat or behind > cost_of_a_leap

    def room_between(self) -> float:
        """Return how much better than two rates that tie the one between them could be.

        A parabola through the two that rises by `lead` at the next rate dips by an eighth of that.
        """
        return max(self._curve.leads.values()) / 8

    def to_make_sure(self) -> list[Flat]:
        """Add a seed to the best rate and a close neighbour, where noise may have swapped them."""
        curve = self._curve
        assert curve.best
        at_best = curve.usable[curve.best]
        for rate, lead in curve.leads.items():
            neighbour = curve.usable[rate]
            seeds = min(len(tuning_seeds(at_best)), len(tuning_seeds(neighbour)))
            noise = self._noise_of_a_lead(seeds)
            if seeds < MOST_TIE_SEEDS and noise > self._duel.band.eps and lead < SURE * noise:
                return runs_at(at_best, range(seeds + 1)) + runs_at(neighbour, range(seeds + 1))
        return []

    def another_seed(self, option: Candidate) -> list[Flat]:
        """Return one more run at a rate that is not ruled out, though the chosen one is.

        These seeds cannot crown it. So it gets only a few, unless it looks like a winner there.
        """
        looks_like_a_winner = self._duel.hopeful_gain(option).value >= self._duel.band.upper
        seeds = FIRST_DECIDING_SEED if looks_like_a_winner else MOST_DOUBT_SEEDS
        return runs_at(option, range(seeds))[:1]

    def to_retry_the_cliff(self) -> list[Flat]:
        """Try another seed at the cliff, since bad luck there must not make the edit `worse`."""
        curve = self._curve
        cliff = curve.cliff
        if not cliff or cliff.losses or not curve.best:
            return []
        champion_rate = self._duel.champion[0].rate or math.inf
        if curve.best >= champion_rate:  # so it has lost no rate that the champion has
            return []
        behind = -self._duel.hopeful_gain(curve.usable[curve.best]).value
        if behind > FAR * self._duel.band.eps:
            return []
        return runs_at(cliff, range(CLIFF_SEEDS))[:1]

    def _noise_of_a_lead(self, seeds: int) -> float:
        """Return the deviation of the difference between two rates, each on this many seeds."""
        return math.sqrt(2 * self._duel.noise.score / seeds)
