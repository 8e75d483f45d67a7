"""The one estimator: differences in loss, with the uncertainty from seeds and from the words.

A run gives its summed loss on each distinct validation word. A run that has only a score is one
with a single word, and then seeds are all the uncertainty that is counted."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from lmexp.stats.metric import Band, Gain

Array = NDArray[Any]


Losses = Mapping[Any, Array]  # by seed


ALPHA = 0.02  # one-sided, for each look; all of a search's looks together stay under 5%


BORROWED_FREEDOM = 4  # the weight of the others' spread in a configuration's own


NEAR = 5  # times ε: the spread of a configuration further behind says little of the best's


DRAWS = 2000


class Spread(NamedTuple):
    """What a change of seed usually does in a sweep."""

    score: float  # the variance of a run's score
    scatter: float  # the summed variances of its words' shares in that score
    freedom: int


class Estimate:
    """Matrices are [configurations, rivals]; `rivals` numbers the `most` leaders, best first.
    Part of a sweep gets the bounds that the whole would give it, if it gets the whole's `usual`."""

    def __init__(
        self,
        losses: Sequence[Losses],
        tokens: Array,
        band: Band,
        usual: Spread | None = None,
        most: int | None = None,
    ) -> None:
        self.band = band
        total, self.words = float(tokens.sum()), len(tokens)
        places = {seed: i for i, seed in enumerate({s: None for own in losses for s in own})}
        self.seeds = np.array([len(own) for own in losses])
        self.mean_loss, scatter = np.zeros((2, len(losses)))
        residuals = np.empty((len(losses), self.words))
        luck = np.zeros((len(losses), len(places)))  # each run's score, less its mean over seeds
        for i, own in enumerate(losses):
            rows = np.array(list(own.values()), float) / total
            scores = rows.sum(1)
            rows -= np.outer(scores, tokens / total)
            self.mean_loss[i], residuals[i] = scores.mean(), rows.mean(0)
            luck[i, [places[seed] for seed in own]] = scores - scores.mean()
            scatter[i] = ((rows - residuals[i]) ** 2).sum()
        self.rivals = np.argsort(self.mean_loss, kind="stable")[:most]
        self._column = {int(rival): column for column, rival in enumerate(self.rivals)}
        self.behind = self.mean_loss[:, None] - self.mean_loss[self.rivals]
        self._count_words(residuals)
        self._count_seeds(luck, scatter, [frozenset(own) for own in losses], usual)
        self.margin = cache(self._margin)

    def _count_words(self, residuals: Array) -> None:
        """The variance that a fresh draw of validation words would give each difference."""
        residuals -= residuals[self.rivals[0]]
        residuals *= np.sqrt(self.words / max(self.words - 1, 1))
        products, squares = residuals @ residuals[self.rivals].T, (residuals**2).sum(1)
        self._covariance = products[self.rivals]
        self._word_variance = np.maximum(self._pairs(squares) - 2 * products, 0)

    def _count_seeds(
        self, luck: Array, scatter: Array, seeds: list[frozenset[Any]], usual: Spread | None
    ) -> None:
        """Two or three seeds say little, so each spread leans on that of the leaders."""
        squares, freedom = (luck**2).sum(1), self.seeds - 1
        near = self.mean_loss < self.mean_loss.min() + NEAR * self.band.eps
        pool = near if freedom[near].any() else freedom > 0
        pooled = max(1, int(freedom[pool].sum()))
        own = Spread(squares[pool].sum() / pooled, scatter[pool].sum() / pooled, pooled)
        self.usual = usual or own
        weight = BORROWED_FREEDOM + freedom
        self._spread = (BORROWED_FREEDOM * self.usual.score + squares) / weight
        self._scatter = (BORROWED_FREEDOM * self.usual.scatter + scatter) / weight
        # Runs with one seed see the same batches, and the luck that they share cancels.
        kinds = np.array([hash(own) for own in seeds])
        paired = kinds[:, None] == kinds[self.rivals]
        self._shared = paired * (luck @ luck[self.rivals].T) / weight[:, None]

    def _pairs(self, each: Array) -> Array:
        return each[:, None] + each[self.rivals]

    def _margin(self, alpha: float, at_least: int = 1) -> Array:
        """The one-sided margin of `behind`, or what to expect of it with `at_least` seeds each.
        Each variance gets its own t factor (Banerjee's bound)."""
        seeds = np.maximum(self.seeds, at_least)
        by_seeds = self._pairs(self._spread / seeds) - 2 * self._shared / seeds[:, None]
        averaged_out = self._pairs(self._scatter * (1 / self.seeds - 1 / seeds))
        by_words = np.maximum(self._word_variance - averaged_out, 0)
        own_freedom = self._pairs(seeds - 1)
        freedom = np.clip(self.usual.freedom, own_freedom, own_freedom + BORROWED_FREEDOM)
        factors = stdtrit(np.arange(1, freedom.max() + 1), 1 - alpha)[freedom - 1]
        word_factor = stdtrit(max(self.words - 1, 1), 1 - alpha)
        margin = np.sqrt(factors**2 * np.maximum(by_seeds, 0) + word_factor**2 * by_words)
        margin[self.rivals, np.arange(len(self.rivals))] = 0  # against itself
        return margin

    def gain(self, before: int, after: int, alpha: float = ALPHA, at_least: int = 1) -> Gain:
        """The loss of one configuration, minus that of another among the rivals."""
        place = before, self._column[after]
        value, margin = float(self.behind[place]), float(self.margin(alpha, at_least)[place])
        return Gain(value, value - margin, value + margin)

    def seed_margin(self, number: int) -> float | None:
        """Of the 90% interval of one configuration's mean over its seeds."""
        seeds = int(self.seeds[number])
        factor = stdtrit(min(seeds - 1 + BORROWED_FREEDOM, self.usual.freedom), 0.95)
        return float(factor * math.sqrt(self._spread[number] / seeds)) if seeds > 1 else None

    def best_nll(self) -> float:
        """The best one's NLL without the luck that made it the best. The scores plus simulated
        noise pick it, and the scores minus that noise, which are independent, rate it."""
        scores = self.mean_loss[self.rivals]
        by_seeds = np.diag((self._spread / self.seeds)[self.rivals])
        variances, axes = np.linalg.eigh(self._covariance + by_seeds)
        draws = np.random.default_rng(0).standard_normal((DRAWS // 2, len(scores)))
        noise = (draws * np.sqrt(np.maximum(variances, 0))) @ axes.T
        noise = np.vstack([noise, -noise])
        picked = (scores + noise).argmin(1)
        rated = (scores - noise)[np.arange(len(noise)), picked]
        return max(float(rated.mean()), float(scores[0]))


def gain(before: Losses, after: Losses, tokens: Array, band: Band, alpha: float = ALPHA) -> Gain:
    return Estimate([before, after], tokens, band).gain(0, 1, alpha)
