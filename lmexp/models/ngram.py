"""What counting alone achieves: Witten-Bell for a list, and for a text interpolated, modified
Kneser-Ney (Chen and Goodman 1998)."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.windows import rank

MAX_CONTEXT = 8
BACKOFFS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 16.0)
TUNING_WORDS = 300_000  # more would slow the choice without changing it much
MAX_ORDERS = {False: 9, True: 5}  # of a text, by whether its tokens are words
Counts = list[Array]


def _orders(data: Dataset, split: Split) -> Iterator[tuple[Array, Array]]:
    """For orders 1, 2...: the number of each example's gram and of its context, over the training
    examples and then those of the split."""

    def earlier(distance: int) -> Array:
        return np.concatenate([data.back(distance, data.spans[s]) for s in ("train", split)])

    gram = earlier(0).astype(np.int32)
    context = np.zeros(len(gram), np.int32)
    for order in count(1):
        yield gram, context
        before = earlier(order)
        gram, context = (rank(ids * np.int64(data.vocab) + before) for ids in (gram, context))


def _by_context(gram: Array, context: Array, fit: int, *of_grams: Array) -> list[Array]:
    """For each example after the first `fit`, sums over the grams that have its context."""
    owner = np.zeros(len(of_grams[0]), np.int32)
    owner[gram] = context
    return [np.bincount(owner, values)[context[fit:]] for values in of_grams]


def _counts(data: Dataset, split: Split) -> Iterator[Counts]:
    """For contexts of 0, 1, 2... characters, and each example in the split: how often its pair and
    its context occur in training, and how many targets follow the context."""
    fit = data.size("train")
    for gram, context in islice(_orders(data, split), MAX_CONTEXT + 1):
        counts = np.bincount(gram[:fit], data.weights("train"), gram.max() + 1)
        yield [counts[gram[fit:]], *_by_context(gram, context, fit, counts, counts > 0)]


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
        found = by_order(data.holding_out, "stop", MAX_ORDERS[data.vocabulary.of_words])
        return int(np.argmax([np.log(p).mean() for p in found])), 0.0
    end = np.flatnonzero(data.tokens[data.spans["train"]] == 0)[:TUNING_WORDS][-1] + 1
    some, options = replace(data, spans={"train": slice(0, int(end))}).holding_out, backoffs(data)
    tried: Any = 1 / data.vocab
    scores: dict[tuple[int, float], float] = {}
    for length, counts in enumerate(_counts(some, "stop")):
        tried = interpolate(tried, counts, np.array(options)[:, None])
        for backoff, p in zip(options, tried, strict=True):
            scores[length, backoff] = some.mean(-np.log(p), "stop")
    return min(scores, key=scores.__getitem__)


def probabilities(data: Dataset, split: Split, context: int, backoff: Array | float) -> Array:
    """[examples] The probability of each target in the split; a row for each back-off weight
    when given a column of them."""
    if data.is_text:
        *_, found = by_order(data, split, context + 1)
        return found * np.ones(np.shape(backoff))
    p: Any = 1 / data.vocab
    for counts in islice(_counts(data, split), context + 1):
        p = interpolate(p, counts, backoff)
    return p


def _fold_nll(data: Dataset, context: int, backoff: float) -> Array:
    """[3, examples] The unigram and bigram, which add one to every count, and the n-gram."""
    counts = islice(_counts(data, "val"), 2)
    added = [(pairs + 1) / (total + data.vocab) for pairs, total, _ in counts]
    if data.vocabulary.of_words:  # adding one to the count of every pair of words is hopeless
        added[1] = probabilities(data, "val", 1, 0)
    return -np.log([*added, probabilities(data, "val", context, backoff)])


def baselines(data: Dataset) -> dict[str, float]:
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
    for gram, context in islice(_orders(data, split), most):
        if previous:
            shorter = _smooth(_gram_counts(previous[0], fit, gram), *previous, fit, shorter)
        yield _smooth(_gram_counts(gram, fit), gram, context, fit, shorter)
        previous = gram, context


def _smooth(counts: Array, gram: Array, context: Array, fit: int, shorter: Array) -> Array:
    taken = _discounts(counts)[np.minimum(counts, 3)]
    total, spare = _by_context(gram, context, fit, counts, taken)
    own = (counts - taken)[gram[fit:]]
    return np.where(total > 0, (own + spare * shorter) / np.maximum(total, 1), shorter)
