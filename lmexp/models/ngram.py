"""What counting alone achieves: Witten-Bell for a list, and for a text interpolated, modified
Kneser-Ney (Chen and Goodman 1998)."""

import math
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, TypedDict

import numpy as np

from lmexp.data.batches import rank
from lmexp.data.dataset import Array, Dataset, Split

MAX_CONTEXT = 8
BACKOFFS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 16.0)
TUNING_WORDS = 300_000  # more would slow the choice without changing it much
Counts = tuple[Array, Array, Array]


class Baselines(TypedDict):
    uniform: float
    unigram: float
    bigram: float
    ngram: float
    ngram_context: int
    ngram_backoff: float


def _counts(data: Dataset, fit_end: int, query: slice) -> Iterator[Counts]:
    """For contexts of 0, 1, 2... characters, and each example in `query`: how often its pair and
    its context occur in the first `fit_end` examples, and how many targets follow the context."""
    span = slice(0, query.stop)
    context = np.zeros(query.stop, np.int32)
    for length in range(MAX_CONTEXT + 1):
        if length:
            context = rank(context * np.int64(data.vocab) + data.back(length, span))
        yield _count(context, data, fit_end, query)


def _count(context: Array, data: Dataset, fit_end: int, query: slice) -> Counts:
    seen = context[:fit_end] * np.int64(data.vocab) + data.tokens[:fit_end]
    running = None
    if data.weight is None:
        seen.sort()
    else:
        ascending = np.argsort(seen)
        seen, running = seen[ascending], np.append(0, data.weight[ascending].cumsum())
    distinct = seen[np.concatenate([[True], seen[1:] != seen[:-1]])]
    low = context[query] * np.int64(data.vocab)
    order = np.argsort(low)  # searches in ascending order stay in the cache

    def between(keys: Array, start: Array, width: int) -> Array:
        first, end = keys.searchsorted(start[order]), keys.searchsorted(start[order] + width)
        found = np.empty(len(start))
        found[order] = (
            running[end] - running[first] if running is not None and keys is seen else end - first
        )
        return found

    pairs = between(seen, low + data.tokens[query], 1)
    return pairs, between(seen, low, data.vocab), between(distinct, low, data.vocab)


def interpolate(shorter: Array | float, counts: Counts, backoff: Array | float) -> Array:
    """Witten-Bell: lean on the shorter context as much as this one's targets are varied."""
    pairs, total, kinds = counts
    weight = backoff * np.maximum(kinds, 1)
    return (pairs + weight * shorter) / (total + weight)


def backoffs(data: Dataset) -> list[float]:
    """The weights to try. A word that is counted a thousand times is still only one example."""
    if data.is_text:
        return [0.0]  # Kneser-Ney has none
    scale = data.mass("train") / data.size("train")
    factors = (1,) if scale == 1 else (1, scale, 4 * scale)
    return sorted({factor * backoff for backoff in BACKOFFS for factor in factors})


def tune(data: Dataset) -> tuple[int, float]:
    """The context length and back-off weight that do best on a held-out tenth of training."""
    if data.is_text:
        return best_order(data) - 1, 0.0
    ends = np.flatnonzero(data.tokens[data.spans["train"]] == 0)[:TUNING_WORDS] + 1
    cut = int(ends[int(0.9 * len(ends)) - 1])
    options = backoffs(data)
    weights = None if data.weight is None else data.weight[cut : ends[-1]]
    tried: list[Any] = [1 / data.vocab] * len(options)
    scores: dict[tuple[int, float], float] = {}
    for length, counts in enumerate(_counts(data, cut, slice(cut, int(ends[-1])))):
        tried = [interpolate(p, counts, b) for p, b in zip(tried, options, strict=True)]
        scores |= {
            (length, b): np.average(-np.log(p), weights=weights)
            for p, b in zip(tried, options, strict=True)
        }
    return min(scores, key=scores.__getitem__)


def probabilities(data: Dataset, split: Split, context: int, backoff: Array | float) -> Array:
    """[examples] The probability of each target in the split; a row for each back-off weight
    when given a column of them."""
    if data.is_text:
        *_, found = by_order(data, split, context + 1)
        return found * np.ones(np.shape(backoff))
    p: Any = 1 / data.vocab
    for counts in islice(_counts(data, data.size("train"), data.spans[split]), context + 1):
        p = interpolate(p, counts, backoff)
    return p


def _fold_nll(data: Dataset, context: int, backoff: float) -> Array:
    """[3, examples] The unigram and bigram, which add one to every count, and the n-gram."""
    counts = islice(_counts(data, data.size("train"), data.spans["val"]), 2)
    added = [(pairs + 1) / (total + data.vocab) for pairs, total, _ in counts]
    if data.vocabulary.of_words:  # adding one to the count of every pair of words is hopeless
        added[1] = probabilities(data, "val", 1, 0)
    return -np.log([*added, probabilities(data, "val", context, backoff)])


def baselines(data: Dataset) -> Baselines:
    """Validation NLL of each baseline, pooled over the folds."""
    tuned = [tune(fold) for fold in data.folds]
    pairs = zip(data.folds, tuned, strict=True)
    means = [[fold.mean(row, "val") for row in _fold_nll(fold, *own)] for fold, own in pairs]
    unigram, bigram, ngram = np.average(means, 0, [f.mass("val") for f in data.folds]).tolist()
    return {
        "uniform": math.log(data.vocab),
        "unigram": unigram,
        "bigram": bigram,
        "ngram": ngram,
        "ngram_context": tuned[0][0],
        "ngram_backoff": tuned[0][1],
    }


MAX_ORDERS = {False: 9, True: 5}  # by whether the tokens are words


def _orders(data: Dataset, query: slice) -> Iterator[tuple[Array, Array]]:
    """For orders 1, 2...: the number of each example's gram and of its context, over the training
    examples and then those in `query`."""

    def earlier(distance: int) -> Array:
        return np.concatenate([data.back(distance, span) for span in (data.spans["train"], query)])

    gram = earlier(0).astype(np.int32)
    context = np.zeros(len(gram), np.int32)
    for order in count(1):
        yield gram, context
        before = earlier(order)
        gram, context = (rank(ids * np.int64(data.vocab) + before) for ids in (gram, context))


def _gram_counts(gram: Array, fit: int, longer: Array | None = None) -> Array:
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


def by_order(data: Dataset, split: Split, most: int) -> Iterator[Array]:
    """[examples] Each target's probability under the models of order 1, 2... `most`."""
    fit, previous = data.size("train"), None
    shorter = np.full(data.size(split), 1 / data.vocab)
    for gram, context in islice(_orders(data, data.spans[split]), most):
        if previous:
            shorter = _smooth(_gram_counts(previous[0], fit, gram), *previous, fit, shorter)
        yield _smooth(_gram_counts(gram, fit), gram, context, fit, shorter)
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
