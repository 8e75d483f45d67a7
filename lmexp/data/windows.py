"""Examples as windows of context, each distinct one kept once."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split


@dataclass(frozen=True)
class Windows:
    contexts: Array  # [distinct contexts, block_size]
    row: Array  # [distinct pairs] the pair's row in `contexts`, ascending
    target: Array  # [distinct pairs]
    count: Array  # [distinct pairs]
    pair: Array  # [examples] each example's (context, target) pair

    def examples(self, index: Array) -> tuple[Array, Array]:
        pair = self.pair.take(index)
        return self.contexts.take(self.row.take(pair), axis=0), self.target.take(pair)

    def pieces(self, size: int) -> Iterator[tuple[Array, slice, Array]]:
        """`size` contexts at a time, their pairs, and each pair's row among those contexts."""
        for start in range(0, len(self.contexts), size):
            pairs = slice(*self.row.searchsorted(np.array([start, start + size], np.int32)))
            yield self.contexts[start : start + size], pairs, self.row[pairs] - start


def rank(keys: Array) -> Array:
    """Number the distinct keys in ascending order, in less memory than np.unique needs."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) < 2 ** (63 - bits):
        # With its place in its low bits a key is simply sorted; argsort crawls beyond the cache.
        ordered = keys.astype(np.int64) << bits | np.arange(len(keys), dtype=np.int32)
        ordered.sort()
        order = (ordered & (2**bits - 1)).astype(np.int32)
        ordered >>= bits
    else:
        order = np.argsort(keys).astype(np.int32)
        ordered = keys[order]
    ranks = np.zeros(len(keys), np.int32)
    ranks[order[1:]] = np.cumsum(ordered[1:] != ordered[:-1], dtype=np.int32)
    return ranks


_building = threading.Lock()


def windows(data: Dataset, split: Split, block_size: int) -> Windows:
    with _building:  # workers wait for one copy rather than each making their own
        return _windows(data, split, block_size)


@lru_cache(maxsize=64)
def _windows(data: Dataset, split: Split, block_size: int) -> Windows:
    span = data.spans[split]
    keys = np.zeros(data.size(split), np.int64)
    for distance in range(block_size, -1, -1):  # the context's tokens, then the target
        if keys.max() >= 2**62 // data.vocab:
            keys = rank(keys).astype(np.int64)
        keys *= data.vocab
        keys += data.back(distance, span)
    pair = rank(keys)
    example = np.empty(pair.max() + 1, np.int32)  # one example of each pair
    example[pair] = np.arange(len(pair), dtype=np.int32)
    new_context = np.diff(keys[example] // data.vocab, prepend=-1) != 0
    first = example[new_context]
    return Windows(
        contexts=np.stack([data.back(d, span)[first] for d in range(block_size, 0, -1)], axis=1),
        row=np.cumsum(new_context, dtype=np.int32) - 1,
        target=data.tokens[span][example],
        count=np.bincount(pair, data.weights(split)),
        pair=pair,
    )
