"""Draw words or texts from a network or from the n-gram, all at once, one token per pass."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.data.vocabulary import Vocabulary
from lmexp.models import kneser_ney, ngram

MAX_LENGTH = 64


def sample(
    log_probs: Callable[[Array], Array],
    vocabulary: Vocabulary,
    n: int,
    rng: np.random.Generator,
    prefix: Sequence[str] = "",
    temperature: float = 1.0,
    top_k: int | None = None,
    max_length: int = MAX_LENGTH,
) -> list[str]:
    """`log_probs` takes the tokens so far [n, length] to log-probabilities [n, vocab]. A word
    ends at its boundary, and a text goes on for `max_length` tokens after its prefix."""
    endless = bool(vocabulary.boundary)
    contexts = np.tile(np.array([vocabulary.numbers[token] for token in prefix], int), (n, 1))
    drawn, going = [list(prefix) for _ in range(n)], np.arange(n)
    for length in range(0 if endless else len(prefix), max_length):
        scores = log_probs(contexts).astype(np.float64)
        if length == 0 and not endless:
            scores[:, 0] = -np.inf  # no list holds the empty word
        if top_k is not None and top_k < scores.shape[1]:
            np.put_along_axis(scores, np.argsort(-scores)[:, top_k:], -np.inf, axis=1)
        # The arg max after Gumbel noise is a draw from softmax(scores / temperature).
        tokens = (scores + temperature * rng.gumbel(size=scores.shape)).argmax(1)
        goes_on = (tokens > 0) | endless
        contexts, going = np.column_stack([contexts, tokens])[goes_on], going[goes_on]
        for i, token in zip(going, tokens[goes_on], strict=True):
            drawn[i].append(vocabulary.tokens[token])
        if not len(going):
            break
    return [vocabulary.join(tokens) for tokens in drawn]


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
