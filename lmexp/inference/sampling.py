"""Drawing words."""

from collections.abc import Callable, Sequence

import numpy as np

from lmexp.data.dataset import Array
from lmexp.data.vocabulary import Vocabulary

MAX_LENGTH = 64


class Cut(str):
    """The start of a word that would have gone on."""


def sample(
    log_probs: Callable[[Array, bool], Array],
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
    for length in range(0 if endless else len(prefix), max_length + (not endless)):
        scores = log_probs(contexts, endless).astype(np.float64)
        if length == 0 and not endless:
            scores[:, 0] = -np.inf  # no list holds the empty word
        if top_k is not None and top_k < scores.shape[1]:
            np.put_along_axis(scores, np.argsort(-scores)[:, top_k:], -np.inf, axis=1)
        # The arg max after Gumbel noise is a draw from softmax(scores / temperature).
        own = rng if length < max_length else rng.spawn(1)[0]  # only to see which words would go on
        tokens = (scores + temperature * own.gumbel(size=scores.shape)).argmax(1)
        goes_on = (tokens > 0) | endless
        contexts, going = np.column_stack([contexts, tokens])[goes_on], going[goes_on]
        for i, token in zip(going, tokens[goes_on], strict=True):
            drawn[i].append(vocabulary.tokens[token])
        if not len(going):
            break
    words = map(vocabulary.join, drawn)
    return [word if endless or len(word) <= max_length else Cut(word[:-1]) for word in words]
