"""Draw words or texts from a model, one token at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from lmexp.data.dataset import Array
from lmexp.data.vocabulary import Vocabulary

MAX_LENGTH = 64
# From the tokens so far [n, length], and whether they are a text's, to log-probabilities [n, vocab]
NextLogProbs = Callable[[Array, bool], Array]


class Cut(str):
    """The start of a word that would have gone on."""


def sample(
    next_log_probs: NextLogProbs,
    vocabulary: Vocabulary,
    n: int,
    rng: np.random.Generator,
    prefix: Sequence[str] = "",
    temperature: float = 1.0,
    top_k: int | None = None,
    max_length: int = MAX_LENGTH,
) -> list[str]:
    """Draw `n` words or texts that start with the tokens of `prefix`.

    A word ends at its boundary, or is `Cut` at `max_length`. A text goes on for `max_length` tokens
    after its prefix.
    """
    is_text = bool(vocabulary.boundary)
    # A word gets one token more than it may keep, to see whether it would have gone on.
    lengths = range(max_length) if is_text else range(len(prefix), max_length + 1)
    prefix_numbers = np.array([vocabulary.numbers[token] for token in prefix], int)
    contexts = np.tile(prefix_numbers, (n, 1))  # [unfinished, length]
    unfinished = np.arange(n)
    drawn = [list(prefix) for _ in range(n)]

    for length in lengths:
        scores = next_log_probs(contexts, is_text).astype(np.float64)
        if length == 0 and not is_text:
            scores[:, 0] = -np.inf  # no list holds the empty word
        # The extra token must not use up the numbers that the next words are drawn with.
        generator = rng if length < max_length else rng.spawn(1)[0]
        tokens = _draw_tokens(scores, generator, temperature, top_k)
        contexts = np.column_stack([contexts, tokens])
        if not is_text:
            goes_on = tokens > 0
            contexts = contexts[goes_on]
            unfinished = unfinished[goes_on]
        if len(unfinished) == 0:
            break
        for row, token in zip(unfinished, contexts[:, -1], strict=True):
            drawn[row].append(vocabulary.tokens[token])

    samples = [vocabulary.join(tokens) for tokens in drawn]
    if is_text:
        return samples
    return [word if len(word) <= max_length else Cut(word[:-1]) for word in samples]


def _draw_tokens(
    scores: Array, rng: np.random.Generator, temperature: float, top_k: int | None
) -> Array:
    """Draw one token for each row of scores [n, vocab]."""
    if top_k is not None and top_k < scores.shape[1]:
        unlikely = np.argsort(-scores)[:, top_k:]
        np.put_along_axis(scores, unlikely, -np.inf, axis=1)
    # The arg max after Gumbel noise is a draw from softmax(scores / temperature).
    noise = rng.gumbel(size=scores.shape)
    return (scores + temperature * noise).argmax(1)
