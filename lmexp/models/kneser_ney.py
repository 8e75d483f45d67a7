"""The count baseline for text: interpolated, modified Kneser-Ney (Chen and Goodman 1998)."""

from collections.abc import Iterator

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.windows import rank

MAX_ORDERS = {False: 9, True: 5}  # by whether the tokens are words


def by_order(data: Dataset, split: Split, most: int) -> Iterator[Array]:
    """[examples] Each target's probability under the models of order 1, 2... `most`."""
    fit, query = data.size("train"), data.spans[split]

    def earlier(distance: int) -> Array:
        return np.concatenate([data.back(distance, slice(0, fit)), data.back(distance, query)])

    targets = earlier(0)
    context, gram = np.zeros(len(targets), np.int32), targets.astype(np.int32)
    shorter = np.full(len(targets) - fit, 1 / data.vocab)
    for order in range(1, most + 1):
        yield _smooth(
            np.bincount(gram[:fit], minlength=gram.max() + 1), gram, context, fit, shorter
        )
        if order == most:
            return
        before = earlier(order)
        longer = rank(gram * np.int64(data.vocab) + before)
        # Below the top order, a gram counts once for each token that has come before it.
        suffix = np.full(longer.max() + 1, -1, np.int32)
        suffix[longer[:fit]] = gram[:fit]
        continuations = np.bincount(suffix[suffix >= 0], minlength=gram.max() + 1)
        shorter = _smooth(continuations, gram, context, fit, shorter)
        context, gram = rank(context * np.int64(data.vocab) + before), longer


def _smooth(counts: Array, gram: Array, context: Array, fit: int, shorter: Array) -> Array:
    n = np.maximum(np.bincount(np.minimum(counts, 5), minlength=6), 1)  # grams seen once, twice...
    times = np.arange(1, 4)
    discounts = times - (times + 1) * n[1] / (n[1] + 2 * n[2]) * n[2:5] / n[1:4]
    taken = np.append(0, np.clip(discounts, 0.1, times))[np.minimum(counts, 3)]
    owner = np.zeros(len(counts), np.int32)
    owner[gram] = context
    total, spare = (np.bincount(owner, each)[context[fit:]] for each in (counts, taken))
    own = (counts - taken)[gram[fit:]]
    return np.where(total > 0, (own + spare * shorter) / np.maximum(total, 1), shorter)


def best_order(data: Dataset) -> int:
    """On a held-out tenth of training."""
    found = by_order(data.holding_out, "stop", MAX_ORDERS[data.vocabulary.of_words])
    return 1 + int(np.argmax([np.log(p).mean() for p in found]))
