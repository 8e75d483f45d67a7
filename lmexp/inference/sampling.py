"""Draw words from a model, all at once, one character per pass."""

from collections.abc import Callable

import numpy as np

from lmexp.data.dataset import Array

MAX_LENGTH = 64


def tokens_of(text: str, alphabet: str) -> Array:
    return np.array([alphabet.index(character) + 1 for character in text], int)


def sample(
    log_probs: Callable[[Array], Array],
    alphabet: str,
    n: int,
    rng: np.random.Generator,
    prefix: str = "",
    temperature: float = 1.0,
    top_k: int | None = None,
    max_length: int = MAX_LENGTH,
) -> list[str]:
    """`log_probs` takes the words so far [n, length] to log-probabilities [n, vocab]."""
    contexts = np.tile(tokens_of(prefix, alphabet), (n, 1))
    words, going = [prefix] * n, np.arange(n)
    for length in range(len(prefix), max_length):
        scores = log_probs(contexts).astype(np.float64)
        if length == 0:
            scores[:, 0] = -np.inf  # no list holds the empty word
        if top_k is not None and top_k < scores.shape[1]:
            np.put_along_axis(scores, np.argsort(-scores)[:, top_k:], -np.inf, axis=1)
        # The arg max after Gumbel noise is a draw from softmax(scores / temperature).
        tokens = (scores + temperature * rng.gumbel(size=scores.shape)).argmax(1)
        contexts = np.column_stack([contexts, tokens])[tokens > 0]
        going = going[tokens > 0]
        for i, token in zip(going, tokens[tokens > 0], strict=True):
            words[i] += alphabet[token - 1]
        if not len(going):
            break
    return words
