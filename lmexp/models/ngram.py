"""What counting alone achieves. A list gets Witten-Bell, and a text gets Kneser-Ney."""

import math
from collections import deque
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models import kneser_ney, witten_bell

BACKOFFS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 16.0)
TUNING_WORDS = 300_000  # more would slow the choice without changing it much
MAX_ORDER_OF_CHARACTERS = 9  # in a text
MAX_ORDER_OF_WORDS = 5


class NgramSettings(NamedTuple):
    context: int  # tokens
    backoff: float


def probabilities(data: Dataset, split: Split, context: int, backoff: Array | float) -> Array:
    """Return each target's probability, with a row for each back-off weight in a column of them."""
    if data.is_text:
        up_to_context = kneser_ney.by_order(data, split, context + 1)
    else:
        up_to_context = islice(witten_bell.by_context(data, split, backoff), context + 1)
    (longest,) = deque(up_to_context, maxlen=1)  # the others are dropped as they come
    return longest * np.ones(np.shape(backoff))  # Kneser-Ney has no rows, so it is broadcast


def backoffs(data: Dataset) -> list[float]:
    """Return the back-off weights to try."""
    if data.is_text:
        return [0.0]  # Kneser-Ney has none
    # A word that is counted a thousand times is still only one example, so counts need more.
    mean_count = data.mass("train") / data.size("train")
    factors = (1,) if mean_count == 1 else (1, mean_count, 4 * mean_count)
    return sorted({factor * backoff for backoff in BACKOFFS for factor in factors})


def tune(data: Dataset) -> NgramSettings:
    """Return the settings that do best on a held-out tenth of the training split."""
    return _tune_on_text(data) if data.is_text else _tune_on_list(data)


def _tune_on_text(data: Dataset) -> NgramSettings:
    most = MAX_ORDER_OF_WORDS if data.vocabulary.of_words else MAX_ORDER_OF_CHARACTERS
    likelihoods = [np.log(p).mean() for p in kneser_ney.by_order(data.holding_out, "stop", most)]
    return NgramSettings(int(np.argmax(likelihoods)), 0.0)


def _tune_on_list(data: Dataset) -> NgramSettings:
    word_ends = np.flatnonzero(data.tokens[data.spans["train"]] == 0)
    last_end = int(word_ends[:TUNING_WORDS][-1])
    sample = replace(data, spans={"train": slice(0, last_end + 1)}).holding_out
    weights = backoffs(data)
    column = np.array(weights)[:, None]
    scores = {}
    for context, rows in enumerate(witten_bell.by_context(sample, "stop", column)):
        for backoff, p in zip(weights, rows, strict=True):
            scores[NgramSettings(context, backoff)] = sample.mean(-np.log(p), "stop")
    return min(scores, key=lambda settings: scores[settings])


def baselines(data: Dataset) -> dict[str, float]:
    """Return the validation NLL of each baseline, pooled over the folds."""
    tuned = [tune(fold) for fold in data.folds]
    scores = [_fold_nll(fold, settings) for fold, settings in zip(data.folds, tuned, strict=True)]
    sizes = [fold.mass("val") for fold in data.folds]
    unigram, bigram, ngram = np.average(scores, axis=0, weights=sizes).tolist()
    return {
        "uniform": math.log(data.vocab),
        "unigram": unigram,
        "bigram": bigram,
        "ngram": ngram,
        "ngram_context": tuned[0].context,
        "ngram_backoff": tuned[0].backoff,
    }


def _fold_nll(data: Dataset, settings: NgramSettings) -> list[float]:
    """Score the unigram and the bigram, which add one to every count, and the tuned n-gram."""

    def with_one_added(counts: witten_bell.Counts) -> Array:
        return (counts.pair + 1) / (counts.context + data.vocab)

    by_context = witten_bell.counts_by_context(data, "val")
    unigram = with_one_added(next(by_context))
    bigram = with_one_added(next(by_context))
    if data.vocabulary.of_words:  # adding one to the count of every pair of words is hopeless
        bigram = probabilities(data, "val", context=1, backoff=0)
    ngram = probabilities(data, "val", settings.context, settings.backoff)
    return [data.mean(-np.log(p), "val") for p in (unigram, bigram, ngram)]
