"""Every configuration against its rivals, however unequal their numbers of seeds."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from lmexp.data.dataset import Array
from lmexp.verdicts.statistics import Losses

RIVALS = 200  # only the best of a huge sweep are compared with
BORROWED_FREEDOM = 4  # the weight of the others' spread in a configuration's own
NEAR = 0.05  # nats; the spread of a configuration that is further behind says little of the best's
DRAWS = 2000


class Standings:
    """Matrices are [configurations, rivals]; `rivals` numbers the leaders, best first."""

    def __init__(self, losses: Sequence[Losses], tokens: Array) -> None:
        total, self.words = float(tokens.sum()), len(tokens)
        self.seeds = np.array([len(by_seed) for by_seed in losses])
        self.nll, spread, scatter = np.zeros((3, len(losses)))
        residuals = np.empty((len(losses), self.words))
        for i, by_seed in enumerate(losses):
            rows = np.array(list(by_seed.values()), float) / total
            scores = rows.sum(1)
            rows -= np.outer(scores, tokens / total)
            self.nll[i], residuals[i] = scores.mean(), rows.mean(0)
            if len(rows) > 1:
                spread[i], scatter[i] = scores.var(ddof=1), rows.var(0, ddof=1).sum()
        self.rivals = np.argsort(self.nll, kind="stable")[:RIVALS]
        self.behind = self.nll[:, None] - self.nll[self.rivals]

        # The variance that a fresh draw of validation words would give each difference.
        residuals -= residuals[self.rivals[0]]
        residuals *= np.sqrt(self.words / max(self.words - 1, 1))
        products, squares = residuals @ residuals[self.rivals].T, (residuals**2).sum(1)
        self._covariance = products[self.rivals]
        self._word_variance = np.maximum(self._pairs(squares) - 2 * products, 0)

        # Two or three seeds say little, so each spread leans on the mean of the leaders'.
        own = self.seeds - 1
        near = own * (self.nll < self.nll.min() + NEAR)
        pool = near if near.any() else own
        self._freedom = max(1, int(pool.sum()))

        def moderated(variance: Array) -> Array:
            pooled = (pool * variance).sum() / self._freedom
            return (BORROWED_FREEDOM * pooled + own * variance) / (BORROWED_FREEDOM + own)

        self._spread, self._scatter = moderated(spread), moderated(scatter)

    def _pairs(self, each: Array) -> Array:
        return each[:, None] + each[self.rivals]

    def margin(self, alpha: float, at_least: int = 1) -> Array:
        """The one-sided margin of `behind`, or what to expect of it with `at_least` seeds each."""
        seeds = np.maximum(self.seeds, at_least)
        by_seeds = self._pairs(self._spread / seeds)
        averaged_out = self._pairs(self._scatter * (1 / self.seeds - 1 / seeds))
        by_words = np.maximum(self._word_variance - averaged_out, 0)
        own_freedom = self._pairs(seeds - 1) + BORROWED_FREEDOM
        freedom = np.minimum(own_freedom, max(self._freedom, 2 * (at_least - 1)))
        factors = stdtrit(np.arange(1, freedom.max() + 1), 1 - alpha)[freedom - 1]
        word_factor = stdtrit(max(self.words - 1, 1), 1 - alpha)
        margin = np.sqrt(factors**2 * by_seeds + word_factor**2 * by_words)
        margin[self.rivals, np.arange(len(self.rivals))] = 0  # against itself
        return margin

    def best_nll(self) -> float:
        """The best one's NLL without the luck that made it the best. The scores plus simulated
        noise pick it, and the scores minus that noise, which are independent, rate it."""
        scores = self.nll[self.rivals]
        variances, axes = np.linalg.eigh(
            self._covariance + np.diag((self._spread / self.seeds)[self.rivals])
        )
        draws = np.random.default_rng(0).standard_normal((DRAWS // 2, len(scores)))
        noise = (draws * np.sqrt(np.maximum(variances, 0))) @ axes.T
        noise = np.vstack([noise, -noise])
        picked = (scores + noise).argmin(1)
        rated = (scores - noise)[np.arange(len(noise)), picked]
        return max(float(rated.mean()), float(scores[0]))
