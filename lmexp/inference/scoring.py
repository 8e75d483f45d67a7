"""Score words or texts that need not be in any list."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lmexp.data.dataset import encode, stream
from lmexp.data.vocabulary import Vocabulary

if TYPE_CHECKING:
    from lmexp.models.network import Network


def token_nlls(
    network: "Network", vocabulary: Vocabulary, items: Sequence[Sequence[str]]
) -> list[list[float]]:
    """Return the NLL of each token of each item. A word's end counts as its last token."""
    if vocabulary.boundary:
        return [_of_text(network, vocabulary, tokens) for tokens in items]
    if not items:
        return []
    words = ["".join(tokens) for tokens in items]
    nll = network.token_nll(encode({"val": words}, vocabulary.alphabet), "val")
    ends = np.cumsum([len(word) + 1 for word in words])
    return [of_word.tolist() for of_word in np.split(nll, ends[:-1])]


def _of_text(network: "Network", vocabulary: Vocabulary, tokens: Sequence[str]) -> list[float]:
    numbers = np.array([vocabulary.numbers[token] for token in tokens])
    nll: list[float] = network.token_nll(stream({"val": numbers}, vocabulary), "val").tolist()
    return nll
