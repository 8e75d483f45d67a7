"""What a challenger's runs show of its loss against the learning rate."""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from lmexp.settings.values import Value
from lmexp.stats.candidates import NEIGHBOURLY, Candidate, Neighbours
from lmexp.stats.estimator import Array
from lmexp.stats.metric import Band

FIRST_DECIDING_SEED = 10  # the seeds below it choose a rate, and the others decide the outcome
FAR_LOWER = 7  # the factor beyond which a divergence can no longer be blamed on a high rate


def is_deciding(seed: Value) -> bool:
    return isinstance(seed, int) and seed >= FIRST_DECIDING_SEED


def tuning_seeds(option: Candidate) -> list[Value]:
    return [seed for seed in option.losses if not is_deciding(seed)]


def rounded(rate: float) -> float:
    """Keep three figures, so that halving and doubling meet the same rates again."""
    return float(f"{rate:.3g}")


class RateCurve:
    """The loss of one configuration against its rate. `options` has it at each rate tried.

    Only the tuning seeds choose among the rates, so the choice cannot flatter the deciding ones.
    """

    def __init__(
        self, options: Sequence[Candidate], tokens: Array, band: Band, usual_bend: float | None
    ) -> None:
        self.options = {option.rate: option for option in options if option.rate}
        self._tokens = float(tokens.sum())
        self._band = band
        self._usual_bend = usual_bend or 0.0

    @cached_property
    def ceiling(self) -> float:
        """The lowest rate that has diverged on any seed. None from there up can be used."""
        diverging = [rate for rate, option in self.options.items() if option.diverged]
        return min(diverging, default=math.inf)

    @cached_property
    def usable(self) -> dict[float, Candidate]:
        """The options below the ceiling that have a result, by rate."""
        below = {rate: option for rate, option in self.options.items() if rate < self.ceiling}
        return {rate: option for rate, option in below.items() if option.losses}

    @cached_property
    def _tuned(self) -> list[float]:
        """The usable rates that have had a tuning seed."""
        return [rate for rate, option in self.usable.items() if tuning_seeds(option)]

    def loss(self, rate: float) -> float:
        """Return the mean loss at a rate, on its tuning seeds."""
        option = self.options[rate]
        return option.total(tuning_seeds(option)) / self._tokens

    @cached_property
    def best(self) -> float | None:
        return min(self._tuned, key=self.loss, default=None)

    @cached_property
    def neighbours(self) -> Neighbours:
        """The nearby rates on each side of the best, which did worse or diverged."""
        if self.best is None:
            return Neighbours(None, None)
        known = [*self._tuned, self.ceiling]
        lower = [rate for rate in known if self.best / NEIGHBOURLY <= rate < self.best]
        higher = [rate for rate in known if self.best < rate <= self.best * NEIGHBOURLY]
        return Neighbours(max(lower, default=None), min(higher, default=None))

    @property
    def is_found(self) -> bool:
        return None not in self.neighbours

    @cached_property
    def leads(self) -> dict[float, float]:
        """How far the best rate is ahead of each neighbour that did not diverge."""
        if self.best is None:
            return {}
        finished = [rate for rate in self.neighbours if rate and rate < self.ceiling]
        return {rate: self.loss(rate) - self.loss(self.best) for rate in finished}

    @cached_property
    def chosen(self) -> float | None:
        """The rate to decide at. If two rates tie, the best lies between them.

        They tie within ε. On a steep curve they tie within half the bend, since up to there a
        parabola is lower midway than at either.
        """
        if self.best is None or not self.leads:
            return self.best
        runner_up = min(self.leads, key=self.leads.__getitem__)
        bend = min(self._usual_bend, fmean(self.leads.values()))
        if self.leads[runner_up] >= max(self._band.eps, bend / 2):
            return self.best
        return rounded(math.sqrt(self.best * runner_up))

    @property
    def bend(self) -> float | None:
        """What it costs to halve the best rate, once that is found.

        The low side is measured because the high side may end in a cliff, and so look too steep.
        """
        lower = self.neighbours.lower
        if not self.is_found or not self.best or not lower:
            return None
        return self.leads[lower] / math.log2(self.best / lower) ** 2

    @property
    def cliff(self) -> Candidate | None:
        """The rate just above the best, if it has diverged."""
        return self.options[self.ceiling] if self.neighbours.higher == self.ceiling else None

    @cached_property
    def highest_finished(self) -> float:
        """The highest rate at which any seed has finished, or 0."""
        return max((rate for rate, option in self.options.items() if option.losses), default=0.0)

    @property
    def fails_at_any_rate(self) -> bool:
        """Whether a seed has diverged far below a rate at which another seed finished."""
        return self.ceiling * FAR_LOWER <= self.highest_finished
