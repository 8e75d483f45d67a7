"""The count baseline for text: interpolated, modified Kneser-Ney (Chen and Goodman 1998)."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from lmexp.data.batches import rank
from lmexp.data.dataset import Array, Dataset, Split

MAX_ORDERS = {False: 9, True: 5}  # by whether the tokens are words


def _orders(data: Dataset, query: slice) -> Iterator[tuple[Array, Array]]:
    """For orders 1, 2...: the number of each example's gram and of its context, over the training
    examples and then those in `query`."""

    def earlier(distance: int) -> Array:
        return np.concatenate(
            [data.back(distance, data.spans["train"]), data.back(distance, query)]
        )

    gram = earlier(0).astype(np.int32)
    context = np.zeros(len(gram), np.int32)
    for order in count(1):
        yield gram, context
        before = earlier(order)
        gram, context = (rank(ids * np.int64(data.vocab) + before) for ids in (gram, context))


def _counts(gram: Array, fit: int, longer: Array | None = None) -> Array:
    """Below the top order, a gram counts once for each token that has come before it."""
    if longer is None:
        return np.bincount(gram[:fit], minlength=gram.max() + 1)
    suffix = np.full(longer.max() + 1, -1, np.int32)
    suffix[longer[:fit]] = gram[:fit]
    return np.bincount(suffix[suffix >= 0], minlength=gram.max() + 1)


def _discounts(counts: Array) -> Array:
    """What is taken from a count of 0, 1, 2, and 3 or more."""
    n = np.maximum(np.bincount(np.minimum(counts, 5), minlength=6), 1)  # grams seen once, twice...
    times = np.arange(1, 4)
    found = times - (times + 1) * n[1] / (n[1] + 2 * n[2]) * n[2:5] / n[1:4]
    return np.append(0, np.clip(found, 0.1, times))


def discounts(data: Dataset, order: int) -> list[Array]:
    """Of the model of this order, for contexts of 0, 1... tokens."""
    grams = [gram for gram, _ in islice(_orders(data, slice(0, 0)), order)]
    pairs = zip(grams, [*grams[1:], None], strict=True)
    return [_discounts(_counts(gram, len(gram), longer)) for gram, longer in pairs]


def by_order(data: Dataset, split: Split, most: int) -> Iterator[Array]:
    """[examples] Each target's probability under the models of order 1, 2... `most`."""
    fit, previous = data.size("train"), None
    shorter = np.full(data.size(split), 1 / data.vocab)
    for gram, context in islice(_orders(data, data.spans[split]), most):
        if previous:
            shorter = _smooth(_counts(previous[0], fit, gram), *previous, fit, shorter)
        yield _smooth(_counts(gram, fit), gram, context, fit, shorter)
        previous = gram, context


def _smooth(counts: Array, gram: Array, context: Array, fit: int, shorter: Array) -> Array:
    taken = _discounts(counts)[np.minimum(counts, 3)]
    owner = np.zeros(len(counts), np.int32)
    owner[gram] = context
    total, spare = (np.bincount(owner, each)[context[fit:]] for each in (counts, taken))
    own = (counts - taken)[gram[fit:]]
    return np.where(total > 0, (own + spare * shorter) / np.maximum(total, 1), shorter)


def best_order(data: Dataset) -> int:
    """On a held-out tenth of training."""
    found = by_order(data.holding_out, "stop", MAX_ORDERS[data.vocabulary.of_words])
    return 1 + int(np.argmax([np.log(p).mean() for p in found]))
