"""The one estimator: differences in loss, with the uncertainty from seeds and from the words.

A run gives its summed loss on each distinct validation word. A run that has only a score is one
with a single word, and then the seeds are all the uncertainty that is counted.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit as t_quantile

from lmexp.stats.metric import Band, Gain

Array = NDArray[Any]
Losses = Mapping[Any, Array]  # for each seed, the summed loss on each word

ALPHA = 0.02  # the one-sided risk of each look; all of a search's looks together stay under 5%
BORROWED_FREEDOM = 4  # the weight of the usual spread in a configuration's own
NEAR = 5  # times ε; the spread of a configuration that is further behind says little of the best's
DRAWS = 2000  # of simulated noise, to take the luck out of the best score


class Spread(NamedTuple):
    """What a change of seed usually does in a sweep."""

    score: float  # the variance of a run's score
    scatter: float  # the summed variances of the words' shares in that score
    freedom: int  # the degrees of freedom behind those two


class _Summary(NamedTuple):
    """The runs of one configuration, reduced to what the estimator needs."""

    mean_loss: float
    luck: dict[Any, float]  # for each seed, its score minus the mean
    residuals: Array  # [words] each word's share of the mean loss, minus its share by length
    scatter: float  # the summed squares by which the seeds' residuals differ from their mean


def _summarise(losses: Losses, tokens: Array) -> _Summary:
    total_tokens = float(tokens.sum())
    shares = np.array(list(losses.values()), float) / total_tokens  # [seeds, words]
    scores = shares.sum(axis=1)  # [seeds]
    residuals = shares - np.outer(scores, tokens / total_tokens)  # [seeds, words]
    mean_residuals = residuals.mean(axis=0)
    return _Summary(
        mean_loss=scores.mean(),
        luck=dict(zip(losses, scores - scores.mean(), strict=True)),
        residuals=mean_residuals,
        scatter=((residuals - mean_residuals) ** 2).sum(),
    )


class Estimate:
    """The mean losses of some configurations, and the margins of their differences.

    Configurations are numbered as in `losses`. The *rivals* are those that the others are compared
    with: the best `most_rivals`, best first. Every matrix here is [configurations, rivals].

    A part of a sweep gets the same bounds as in the whole sweep if it is given the whole's `usual`.
    """

    def __init__(
        self,
        losses: Sequence[Losses],
        tokens: Array,
        band: Band,
        usual: Spread | None = None,
        most_rivals: int | None = None,
    ) -> None:
        summaries = [_summarise(by_seed, tokens) for by_seed in losses]
        self.words = len(tokens)
        self._rounding = band.metric.rounding
        self._largest_gain = band.metric.largest_gain
        self.seeds = np.array([len(by_seed) for by_seed in losses])
        self.mean_loss = np.array([summary.mean_loss for summary in summaries])
        self.rivals = np.argsort(self.mean_loss, kind="stable")[:most_rivals]
        self._columns = {int(rival): column for column, rival in enumerate(self.rivals)}
        self.behind = self.mean_loss[:, None] - self.mean_loss[self.rivals]

        self._count_words(np.array([summary.residuals for summary in summaries]))
        self._count_seeds(summaries, band, usual)
        self.margin = cache(self._margin)

    def _count_words(self, residuals: Array) -> None:
        """Find the variance that a fresh draw of validation words would give each difference."""
        # How hard a word is cancels in every difference. Taking it out first keeps the precision.
        residuals -= residuals[self.rivals[0]]
        residuals *= np.sqrt(self.words / max(self.words - 1, 1))
        products = residuals @ residuals[self.rivals].T
        squares = (residuals**2).sum(axis=1)
        self._word_covariance = products[self.rivals]  # [rivals, rivals]
        self._word_variance = np.maximum(self._pair_sums(squares) - 2 * products, 0)

    def _count_seeds(self, summaries: Sequence[_Summary], band: Band, usual: Spread | None) -> None:
        """Find each configuration's variance over seeds, and the part that two of them share."""
        squares = np.array([sum(luck**2 for luck in each.luck.values()) for each in summaries])
        scatter = np.array([summary.scatter for summary in summaries])
        self.usual = usual or self._spread_of_leaders(squares, scatter, band)

        # Two or three seeds say little, so each spread leans on the usual one.
        weight = BORROWED_FREEDOM + self.seeds - 1
        self._seed_variance = (BORROWED_FREEDOM * self.usual.score + squares) / weight
        self._scatter = (BORROWED_FREEDOM * self.usual.scatter + scatter) / weight

        # Runs with the same seed see the same batches, and the luck that they share cancels.
        self._seed_covariance = self._shared_luck(summaries) / weight[:, None]

    def _spread_of_leaders(self, squares: Array, scatter: Array, band: Band) -> Spread:
        """Pool the configurations near the best, or all of them if those have one seed each."""
        freedom = self.seeds - 1
        pooled = self.mean_loss < self.mean_loss.min() + NEAR * band.eps
        if not freedom[pooled].any():
            pooled = freedom > 0
        pooled_freedom = max(1, int(freedom[pooled].sum()))
        return Spread(
            score=squares[pooled].sum() / pooled_freedom,
            scatter=scatter[pooled].sum() / pooled_freedom,
            freedom=pooled_freedom,
        )

    def _shared_luck(self, summaries: Sequence[_Summary]) -> Array:
        """Sum the products of each pair's luck over their seeds, if those are exactly the same."""
        rows_by_seeds = defaultdict(list)
        for row, summary in enumerate(summaries):
            rows_by_seeds[frozenset(summary.luck)].append(row)
        products = np.zeros(self.behind.shape)
        for rows in rows_by_seeds.values():
            places = [place for place, row in enumerate(rows) if row in self._columns]
            if not places:
                continue
            seeds = list(summaries[rows[0]].luck)
            luck = np.array([[summaries[row].luck[seed] for seed in seeds] for row in rows])
            columns = [self._columns[rows[place]] for place in places]
            products[np.ix_(rows, columns)] = luck @ luck[places].T
        return products

    def _pair_sums(self, amounts: Array) -> Array:
        """Turn an amount for each configuration into a matrix of its sum with each rival's."""
        return amounts[:, None] + amounts[self.rivals]

    def _margin(self, alpha: float, at_least: int = 1, word_alpha: float | None = None) -> Array:
        """Return the one-sided margins of `behind`, as expected with `at_least` seeds each.

        The variance from the seeds and that from the words each get their own t factor, which is
        Banerjee's bound. The words take the same risk as the seeds, unless `word_alpha` is given.
        """
        seeds = np.maximum(self.seeds, at_least)
        unpaired = self._pair_sums(self._seed_variance / seeds)
        seed_variance = np.maximum(unpaired - 2 * self._seed_covariance / seeds[:, None], 0)

        # Some of the words' variance is seed noise, which further seeds would average out.
        averaged_out = self._pair_sums(self._scatter * (1 / self.seeds - 1 / seeds))
        word_variance = np.maximum(self._word_variance - averaged_out, 0)

        pair_freedom = self._pair_sums(seeds - 1)
        freedom = np.clip(self.usual.freedom, pair_freedom, pair_freedom + BORROWED_FREEDOM)
        # Quantiles are slow, so each is computed once and then looked up.
        quantiles = t_quantile(np.arange(1, freedom.max() + 1), 1 - alpha)
        seed_factor = quantiles[freedom - 1]
        word_factor = t_quantile(max(self.words - 1, 1), 1 - (word_alpha or alpha))

        margin = np.sqrt(seed_factor**2 * seed_variance + word_factor**2 * word_variance)
        if self._rounding:
            # Rounding may move every seed's score the same way, and a difference by a whole unit.
            margin = np.hypot(margin, self._rounding)
        margin[self.rivals, np.arange(len(self.rivals))] = 0  # a rival against itself
        return margin

    def gain(
        self,
        before: int,
        after: int,
        alpha: float = ALPHA,
        at_least: int = 1,
        word_alpha: float | None = None,
    ) -> Gain:
        """Return the loss of `before` minus that of `after`, which must be among the rivals."""
        column = self._columns[after]
        value = float(self.behind[before, column])
        margin = float(self.margin(alpha, at_least, word_alpha)[before, column])
        low = max(value - margin, -self._largest_gain)
        high = min(value + margin, self._largest_gain)
        return Gain(value, low, high)

    def seed_margin(self, number: int) -> float | None:
        """Return the margin of the 90% interval of one configuration's mean over its seeds."""
        seeds = int(self.seeds[number])
        if seeds < 2:
            return None
        freedom = min(seeds - 1 + BORROWED_FREEDOM, self.usual.freedom)
        standard_error = math.sqrt(self._seed_variance[number] / seeds)
        return float(t_quantile(freedom, 0.95) * standard_error)

    def best_loss(self) -> float:
        """Return the best configuration's loss without the luck that made it the best.

        The scores plus simulated noise pick a best, and the scores minus that noise rate it. Those
        two are independent, so the rating is not flattered by the pick.
        """
        scores = self.mean_loss[self.rivals]
        noise = self._simulated_noise()
        picked = (scores + noise).argmin(axis=1)
        ratings = (scores - noise)[np.arange(DRAWS), picked]
        return max(float(ratings.mean()), float(scores[0]))

    def _simulated_noise(self) -> Array:
        """Draw noise [DRAWS, rivals] like that in the rivals' scores, the same every time."""
        seed_covariance = np.diag((self._seed_variance / self.seeds)[self.rivals])
        variances, axes = np.linalg.eigh(self._word_covariance + seed_covariance)
        draws = np.random.default_rng(0).standard_normal((DRAWS // 2, len(self.rivals)))
        noise = (draws * np.sqrt(np.maximum(variances, 0))) @ axes.T
        return np.vstack([noise, -noise])  # mirrored, so that its mean is exactly zero


def gain(before: Losses, after: Losses, tokens: Array, band: Band, alpha: float = ALPHA) -> Gain:
    """Compare two configurations that are not part of a larger sweep."""
    return Estimate([before, after], tokens, band).gain(0, 1, alpha)
