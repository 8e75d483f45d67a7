"""The count model for a text: interpolated, modified Kneser-Ney (Chen and Goodman 1998)."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models.grams import Grams, grams_by_order


def by_order(data: Dataset, split: Split, most: int) -> Iterator[Array]:
    """Yield each target's probability under the models of order 1, 2, and up to `most`."""
    lower_orders = np.full(data.size(split), 1 / data.vocab)
    shorter_grams = None
    for grams in islice(grams_by_order(data, split), most):
        if shorter_grams:
            continuations = _continuation_counts(shorter_grams, longer=grams)
            lower_orders = _interpolate(shorter_grams, continuations, lower_orders)
        counts = np.bincount(grams.trained, minlength=grams.n_distinct)
        yield _interpolate(grams, counts, lower_orders)
        shorter_grams = grams


def _continuation_counts(grams: Grams, longer: Grams) -> Array:
    """Count each gram once for each different token that has come before it in training."""
    suffix = np.full(longer.n_distinct, -1, np.int32)  # -1 marks a gram that was not in training
    suffix[longer.trained] = grams.trained
    return np.bincount(suffix[suffix >= 0], minlength=grams.n_distinct)


def _interpolate(grams: Grams, counts: Array, lower_orders: Array) -> Array:
    """Discount the counts, and share out what that frees as the lower orders would."""
    discounts = _discounts(counts)[np.minimum(counts, 3)]
    total, freed = grams.sums_by_context(counts, discounts)
    discounted = (counts - discounts)[grams.scored]
    probabilities = (discounted + freed * lower_orders) / np.maximum(total, 1)
    return np.where(total > 0, probabilities, lower_orders)


def _discounts(counts: Array) -> Array:
    """Return what is taken from a count of 0, 1, 2, and 3 or more."""
    # n[k] is the number of grams that were seen k times.
    n = np.maximum(np.bincount(np.minimum(counts, 5), minlength=6), 1)
    k = np.arange(1, 4)
    discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
    return np.append(0, np.clip(discounts, 0.1, k))
