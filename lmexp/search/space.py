"""The settings that a tuning may vary, and points among them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from lmexp.settings.defaults import defaults, presets
from lmexp.settings.values import Flat, Value

Dimensions = dict[str, BaseDistribution]


def ends(dimension: BaseDistribution) -> tuple[Any, Any]:
    """Return the lowest and the highest value of a range, or the first and last of a choice."""
    if isinstance(dimension, CategoricalDistribution):
        return dimension.choices[0], dimension.choices[-1]
    assert isinstance(dimension, IntDistribution | FloatDistribution)
    return dimension.low, dimension.high


@dataclass(frozen=True)
class Space:
    dimensions: Dimensions
    fixed: Flat  # what the command itself sets
    trial_folds: int
    final_folds: int
    seed: int
    step_seconds: Callable[[Flat], float]  # it estimates the time of one step at a point

    def rounded(self, key: str, value: Value) -> Value:
        """Round a value to two figures, all that a search can tell apart, and into its range."""
        dimension = self.dimensions[key]
        if isinstance(dimension, CategoricalDistribution) or not isinstance(value, int | float):
            return value
        low, high = ends(dimension)
        if isinstance(dimension, IntDistribution) and dimension.step != 1:
            within = min(value, high)
            return within - (within - low) % dimension.step
        two_figures = float(f"{value:.2g}")
        return self._nearest(key, two_figures)

    def _nearest(self, key: str, value: float) -> Value:
        """Return the nearest number of the key's range, and of its type."""
        low, high = ends(self.dimensions[key])
        return type(low)(min(max(value, low), high))

    def starts(self) -> Iterator[Flat]:
        """Yield the general presets for this optimizer, each moved to the nearest point."""
        for name in presets():
            preset = defaults(name)
            if self._suits(preset):
                yield self._near(preset)

    def _suits(self, preset: Flat) -> bool:
        if preset["data.url"]:  # it was made for one corpus
            return False
        if preset["model"] not in ("mlp", self.fixed.get("model")):
            return False
        return preset["optimizer"] == self.fixed.get("optimizer", preset["optimizer"])

    def _near(self, preset: Flat) -> Flat:
        point: Flat = {}
        for key, dimension in self.dimensions.items():
            if key == "steps" or key not in preset:
                continue
            value = preset[key]
            if isinstance(dimension, CategoricalDistribution):
                if value in dimension.choices:
                    point[key] = value
            elif isinstance(value, int | float):
                point[key] = self.rounded(key, self._nearest(key, value))
        return point

    def moves(self, point: Flat) -> Iterator[Flat]:
        """Yield the point with each setting alone at each end of its range.

        What an adaptive sampler happened to try would mislead about what matters, because it stops
        varying just the settings that matter most.
        """
        for key, dimension in self.dimensions.items():
            for end in ends(dimension):
                if end != point[key]:
                    yield point | {key: end}
