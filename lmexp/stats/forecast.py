"""The loss at a size that was not trained, by a method that first tests itself on the largest size
that was. docs/method.md explains it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from lmexp.stats.estimator import Array

EXPONENTS = np.geomspace(0.03, 2, 48)[:, None, None]
REACH = 1.5  # in the logarithm of size: a run counts less the further it is from the target
FEWEST = 4  # sizes: a curve has three numbers, and one size is kept to test it
LARGEST = 1.5  # sizes within this factor of the largest are kept back with it
DOUBT = 0.4  # the share of the forecast gain that no test on smaller sizes can vouch for


class Obstacle(StrEnum):
    """Why there is no forecast."""

    FEW = "few"  # there are too few sizes to fit a curve and test it
    CONTEXT = "context"  # the gains from a longer context end too abruptly
    TIED = "tied"  # the runs keep the sizes in one proportion, and the target has another
    UPWARD = "upward"  # the loss gets worse again at the largest size
    FAILED = "failed"  # the self-test missed


@dataclass(frozen=True)
class Trend:
    sizes: Array  # [points, keys]
    losses: Array  # [points] each at its best rate
    noise: float = 0.0  # how far chance moves one of them
    ceilings: Sequence[Array | float] = ()  # plausible sizes at which the words have run out
    floor: float | None = 0.0  # the least loss that there can be, if that is known

    def _distances(self, target: Array) -> Array:
        return np.linalg.norm(np.log(self.sizes / target), axis=1)

    def _fit(self, target: Array) -> tuple[float, float]:
        """The mean and the deviation there of all plausible curves, each by how well it fits. A
        curve is a floor plus a falling power of each size."""
        distances, found, odds = self._distances(target), [], []
        floor = self.losses.min() if self.floor is None else self.floor
        lowest = np.zeros(1 + len(target))
        if self.floor is None:
            lowest[0] = -np.inf
        weights = np.exp((distances.min() - distances) / REACH)
        counted = weights.sum() ** 2 / (weights**2).sum()  # how many points those amount to
        for ceiling in self.ceilings or [1e9 * target]:
            useful = np.expm1(-self.sizes / ceiling) / np.expm1(-target / ceiling)
            terms = np.insert(useful**-EXPONENTS, 0, 1, axis=2)  # [curves, points, terms]
            wanted, terms = (self.losses - floor) * weights, terms * weights[:, None]
            factors = np.maximum(np.linalg.pinv(terms) @ wanted, lowest)
            errors = np.linalg.norm(np.einsum("cpt,ct->cp", terms, factors) - wanted, axis=1) + 1e-9
            likely = (errors.min() / errors) ** (counted - 1)
            found.append(floor + factors.sum(1))  # each term is 1 at the target
            odds.append(likely / likely.sum())
        mean = np.average(found, weights=odds)
        return float(mean), float(np.average((np.array(found) - mean) ** 2, weights=odds) ** 0.5)

    def value(self, target: Array) -> float:
        return self._fit(target)[0]

    @cached_property
    def kept_back(self) -> Array:
        """[points] Those of the largest size, by the first key that varies."""
        sizes = self.sizes[:, np.argmax(np.ptp(self.sizes, axis=0) > 0)]
        return sizes * LARGEST > sizes.max()

    @cached_property
    def _smaller(self) -> "Trend":
        return replace(self, sizes=self.sizes[~self.kept_back], losses=self.losses[~self.kept_back])

    @cached_property
    def tests(self) -> Array:
        """What the smaller sizes predict for those kept back."""
        return np.array([*map(self._smaller.value, self.sizes[self.kept_back])])

    @cached_property
    def miss(self) -> float:
        """At the largest run."""
        largest = self.sizes[self.kept_back].prod(1).argmax()
        return float(abs(self.tests - self.losses[self.kept_back])[largest])

    def spans(self, target: Array) -> bool:
        """False if the runs keep the sizes in one proportion, and the target has another."""
        logs = np.log(self.sizes / target)
        along = logs @ np.linalg.svd(logs - logs.mean(0))[2].T
        return not ((np.ptp(along, axis=0) < 0.5) & (abs(along).min(0) > 0.35)).any()

    def obstacle(self, target: Array, eps: float) -> Obstacle | None:
        """Why there is no forecast."""
        if len(self._smaller.losses) < FEWEST - 2 + len(target) or len(self.losses) < FEWEST:
            return Obstacle.FEW
        if not self.spans(target):
            return Obstacle.TIED
        below = (self._smaller.sizes <= self.sizes[self.kept_back, None]).all(2)  # in every size
        rivals = np.where(below, self._smaller.losses, self.losses.max()).min(1)
        gain = (rivals - self.losses[self.kept_back]).max()
        if gain < -max(self.noise, eps / 2):
            return Obstacle.UPWARD
        return Obstacle.FAILED if self.miss > max(gain, eps) + self.noise else None

    def predict(self, target: Array) -> tuple[float, float, float]:
        """The value, and the ends of its 90% interval."""
        (value, deviation), distances = self._fit(target), self._distances(target)
        tested = [self._smaller._distances(size).min() for size in self.sizes[self.kept_back]]
        misses = (self.tests - self.losses[self.kept_back]) / tested
        near = np.exp(-(distances[self.kept_back] ** 2) / 2) + 1e-300
        drift = np.sqrt(np.average(misses**2, weights=near)) * distances.min()
        gain = max(self.losses.min() - value, 0)
        margin = np.linalg.norm([1.645 * deviation, drift, DOUBT * gain, self.noise])
        return value, value - float(margin), value + float(margin)

    def best_split(self, target: Array) -> Array:
        """Of two sizes with the target's product, among the proportions that were tried."""
        ratios = self.sizes[:, 1] / self.sizes[:, 0]
        roots = np.geomspace(ratios.min(), ratios.max(), 15) ** 0.5
        return min(np.sqrt(target.prod()) * np.column_stack([1 / roots, roots]), key=self.value)
