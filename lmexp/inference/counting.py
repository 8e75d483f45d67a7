"""The n-gram baseline's odds for every next token, so that it can be sampled like a network."""

from collections.abc import Callable
from functools import cache

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.models import kneser_ney, ngram


def predictor(data: Dataset, context: int, backoff: float) -> Callable[[Array], Array]:
    """From the tokens so far [n, length] to log-probabilities [n, vocab]."""
    back = [data.back(distance, data.spans["train"]) for distance in range(context + 1)]
    weights = data.weights("train")
    discounts = kneser_ney.discounts(data, context + 1) if data.is_text else []

    @cache
    def places(recent: tuple[int, ...]) -> Array:
        """The training examples that follow these tokens."""
        if not recent:
            return np.arange(data.size("train"))
        wider = places(recent[1:])
        return wider[back[len(recent)][wider] == recent[0]]

    @cache
    def odds(recent: tuple[int, ...]) -> Array:
        shorter = odds(recent[1:]) if recent else np.full(data.vocab, 1 / data.vocab)
        found = places(recent)
        targets = back[0][found]
        if data.is_text and len(recent) < context:  # once for each token that has come before
            pairs = targets * np.int64(data.vocab) + back[len(recent) + 1][found]
            targets = np.unique(pairs) // data.vocab
        counts = np.bincount(targets, None if weights is None else weights[found], data.vocab)
        if not data.is_text:
            return ngram.interpolate(shorter, (counts, counts.sum(), (counts > 0).sum()), backoff)
        taken = discounts[len(recent)][np.minimum(counts, 3)]
        return (counts - taken + taken.sum() * shorter) / counts.sum() if len(found) else shorter

    def log_probs(prefixes: Array) -> Array:
        padded = np.pad(prefixes, [(0, 0), (context, 0)])[:, prefixes.shape[1] :]
        return np.log([odds(tuple(row)) for row in padded.tolist()])

    return log_probs
