"""The loss at a size that was not trained. docs/method.md explains the method.

It first tests itself on the largest size that was trained, and declines if that test fails.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmexp.stats.estimator import Array

EXPONENTS = np.geomspace(0.03, 2, 48)  # there is one curve for each
REACH = 1.5  # in the logarithm of size: a run counts less the further it is from the target
LARGEST = 1.5  # the sizes within this factor of the largest are kept back with it
DOUBT = 0.4  # the share of the forecast gain that no test on smaller sizes can vouch for
NORMAL_90 = 1.645  # the margin of a 90% interval, in standard deviations
NO_CEILING = 1e9  # times the target: a ceiling so far away that it has no effect
# In the logarithm of size, the runs do not vary in a direction if they span less than NARROW, and
# the target lies off them if it is more than ASIDE from them all.
NARROW = 0.5
ASIDE = 0.35
# A model is learning its data by heart if more than this share of its recent gain on the training
# data is absent on validation. Beyond USUAL_LEAP, the share that is allowed falls.
LOST_SHARE = 0.3
USUAL_LEAP = 10  # times the largest size
CLEAR_STEP = 3  # the least factor in size over which that share is measured, since it is noisy


class Obstacle(StrEnum):
    """Why there is no forecast."""

    FEW = "few"  # there are too few sizes to fit a curve and test it
    CONTEXT = "context"  # the gains from a longer context end too abruptly
    TIED = "tied"  # the runs keep the sizes in one proportion, and the target has another
    UPWARD = "upward"  # the loss gets worse again at the largest size
    FAILED = "failed"  # the self-test missed
    OVERFITS = "overfits"  # the model can learn its data by heart, and would see it often


class Prediction(NamedTuple):
    """A forecast loss, with the ends of its 90% interval."""

    value: float
    low: float
    high: float


class _Fit(NamedTuple):
    """What the curves say of the loss at a target, each weighted by how well it fits."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class Trend:
    """Losses against one or more sizes. A *target* has a value for each of those sizes."""

    sizes: Array  # [points, keys]
    losses: Array  # [points] each at its best rate
    noise: float = 0.0  # how far chance moves one of the losses
    ceilings: Sequence[Array | float] = ()  # plausible sizes at which the data has run out
    floor: float | None = 0.0  # the least loss that there can be, if that is known
    training_losses: Array | None = None  # [points] if they are known

    def _distances(self, target: Array) -> Array:
        """Return how far each point is from the target, in the logarithm of size."""
        return np.linalg.norm(np.log(self.sizes / target), axis=1)

    def _fit(self, target: Array) -> _Fit:
        """Average all the plausible curves at the target. Each ceiling has an equal say."""
        values = []
        odds = []
        for ceiling in self.ceilings or [NO_CEILING * target]:
            curve_values, curve_odds = self._curves(target, ceiling)
            values.append(curve_values)
            odds.append(curve_odds)
        mean = np.average(values, weights=odds)
        variance = np.average((np.array(values) - mean) ** 2, weights=odds)
        return _Fit(float(mean), float(np.sqrt(variance)))

    def _curves(self, target: Array, ceiling: Array | float) -> tuple[Array, Array]:
        """Fit a curve for each exponent, and return their values at the target and their odds.

        A curve is a constant plus a falling power of each size.
        """
        distances = self._distances(target)
        weights = np.exp((distances.min() - distances) / REACH)  # [points]

        # A size is worth less as it nears the ceiling. It is scaled to be 1 at the target.
        useful_sizes = np.expm1(-self.sizes / ceiling) / np.expm1(-target / ceiling)
        powers = useful_sizes ** -EXPONENTS[:, None, None]  # [curves, points, keys]
        terms = np.insert(powers, 0, 1, axis=2)  # with the constant in front

        # No power may rise with size, and the constant may not be below the floor.
        origin = self.losses.min() if self.floor is None else self.floor
        least_factors = np.zeros(1 + len(target))
        if self.floor is None:
            least_factors[0] = -np.inf
        weighted_terms = terms * weights[:, None]
        weighted_losses = (self.losses - origin) * weights
        factors = np.linalg.pinv(weighted_terms) @ weighted_losses  # [curves, terms]
        factors = np.maximum(factors, least_factors)

        fitted = np.einsum("cpt,ct->cp", weighted_terms, factors)
        errors = np.linalg.norm(fitted - weighted_losses, axis=1)
        errors += 1e-9 * (np.ptp(self.losses) or 1)  # so that a perfect fit divides by no zero
        effective_points = weights.sum() ** 2 / (weights**2).sum()
        likelihoods = (errors.min() / errors) ** (effective_points - 1)
        values = origin + factors.sum(axis=1)  # each term is 1 at the target
        return values, likelihoods / likelihoods.sum()

    def value(self, target: Array) -> float:
        return self._fit(target).mean

    @cached_property
    def kept_back(self) -> Array:
        """A mask of the points of the largest size, by the first key that varies."""
        varies = np.ptp(self.sizes, axis=0) > 0
        sizes = self.sizes[:, np.argmax(varies)]
        return sizes * LARGEST > sizes.max()

    @cached_property
    def _smaller(self) -> "Trend":
        """The trend without the points that are kept back."""
        rest = ~self.kept_back
        return replace(self, sizes=self.sizes[rest], losses=self.losses[rest], training_losses=None)

    @cached_property
    def tests(self) -> Array:
        """The losses that the smaller sizes predict for the points that are kept back."""
        return np.array([self._smaller.value(size) for size in self.sizes[self.kept_back]])

    @property
    def _test_errors(self) -> Array:
        return self.tests - self.losses[self.kept_back]

    @cached_property
    def miss(self) -> float:
        """The amount by which the self-test missed the largest run."""
        largest = self.sizes[self.kept_back].prod(axis=1).argmax()
        return float(abs(self._test_errors[largest]))

    def spans(self, target: Array) -> bool:
        """Return False if the runs keep the sizes in one proportion, and the target has another."""
        offsets = np.log(self.sizes / target)  # [points, keys]
        _, _, directions = np.linalg.svd(offsets - offsets.mean(axis=0))
        positions = offsets @ directions.T  # [points, directions] with the target at zero
        is_narrow = np.ptp(positions, axis=0) < NARROW
        is_aside = abs(positions).min(axis=0) > ASIDE
        return not (is_narrow & is_aside).any()

    def _last_gain(self) -> float:
        """Return the most that a point kept back gains over those that are no larger in any key."""
        gains = []
        for size, loss in zip(self.sizes[self.kept_back], self.losses[self.kept_back], strict=True):
            no_larger = (self._smaller.sizes <= size).all(axis=1)
            best_before = self._smaller.losses[no_larger].min(initial=self.losses.max())
            gains.append(best_before - loss)
        return max(gains)

    def obstacle(self, target: Array, eps: float) -> Obstacle | None:
        """Return the reason why there is no forecast, or None if there is one."""
        numbers_in_curve = 2 + len(target)  # the constant, the exponent, and each size's factor
        if len(self._smaller.losses) < numbers_in_curve:
            return Obstacle.FEW
        if not self.spans(target):
            return Obstacle.TIED
        last_gain = self._last_gain()
        if last_gain < -max(self.noise, eps / 2):
            return Obstacle.UPWARD
        if self.miss > max(last_gain, eps) + self.noise:
            return Obstacle.FAILED
        return None

    def memorises(self, target: Array, eps: float) -> bool:
        """Say whether so much of the training loss's fall is lost that the loss may turn up.

        The validation losses alone cannot show this. They fall smoothly until just before the turn.
        """
        if self.training_losses is None:
            return False
        volumes = self.sizes.prod(axis=1)
        largest = volumes.argmax()
        # The lost share grows about as the square root of the size.
        leap = max(target.prod() / volumes[largest], USUAL_LEAP)
        allowed_share = LOST_SHARE * np.sqrt(USUAL_LEAP / leap)

        earlier = volumes <= max(volumes[largest] / CLEAR_STEP, volumes.min())
        training_gains = self.training_losses[earlier] - self.training_losses[largest]
        validation_gains = self.losses[earlier] - self.losses[largest]
        lost = training_gains - validation_gains
        too_much = (lost > allowed_share * training_gains) & (lost > max(eps, self.noise))
        return bool(too_much.any())

    def predict(self, target: Array) -> Prediction:
        """Forecast the loss at the target. Four sources of error are added in squares."""
        fit = self._fit(target)
        gain = max(self.losses.min() - fit.mean, 0)
        errors = [NORMAL_90 * fit.deviation, self._drift(target), DOUBT * gain, self.noise]
        margin = float(np.linalg.norm(errors))
        return Prediction(fit.mean, fit.mean - margin, fit.mean + margin)

    def _drift(self, target: Array) -> float:
        """Scale the self-test's errors from the distance that they were made at to the target's."""
        tested_sizes = self.sizes[self.kept_back]
        tested_distances = [self._smaller._distances(size).min() for size in tested_sizes]
        errors_per_distance = self._test_errors / tested_distances
        distances = self._distances(target)
        # The tests nearest the target count most. The weights must not all round to zero.
        weights = np.exp(-(distances[self.kept_back] ** 2) / 2) + 1e-300
        typical = np.sqrt(np.average(errors_per_distance**2, weights=weights))
        return typical * distances.min()

    def best_split(self, target: Array) -> Array:
        """Find the best two sizes with the target's product, among the proportions tried."""
        tried = self.sizes[:, 1] / self.sizes[:, 0]
        proportions = np.geomspace(tried.min(), tried.max(), 15)
        first_sizes = np.sqrt(target.prod() / proportions)
        splits = np.column_stack([first_sizes, first_sizes * proportions])
        return min(splits, key=self.value)
