"""Examples as windows of context, each distinct one kept once."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split


class Piece(NamedTuple):
    """Some of the distinct contexts, with the (context, target) pairs that have them."""

    contexts: Array  # [contexts, block_size]
    pairs: slice  # of the arrays in Windows that have an item for each pair
    rows: Array  # [pairs] each pair's row in these contexts


@dataclass(frozen=True)
class Windows:
    """A split's examples. Many share a context, so scoring each context once saves most work."""

    contexts: Array  # [distinct contexts, block_size]
    row: Array  # [distinct pairs] the pair's row in `contexts`, ascending
    target: Array  # [distinct pairs]
    count: Array  # [distinct pairs]
    pair: Array  # [examples] each example's (context, target) pair

    def examples(self, index: Array) -> tuple[Array, Array]:
        """Return the contexts and the targets of the examples at these indices."""
        pair = self.pair.take(index)
        contexts = self.contexts.take(self.row.take(pair), axis=0)
        return contexts, self.target.take(pair)

    def pieces(self, size: int) -> Iterator[Piece]:
        """Yield every context once, `size` at a time."""
        for start in range(0, len(self.contexts), size):
            stop = start + size
            # In the dtype of `row`, so that searchsorted need not convert all of that.
            edges = np.array([start, stop], np.int32)
            pairs = slice(*self.row.searchsorted(edges))
            yield Piece(self.contexts[start:stop], pairs, self.row[pairs] - start)


def rank(keys: Array) -> Array:
    """Number the distinct keys in ascending order, in less memory than np.unique needs."""
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)) < 2 ** (63 - index_bits):
        # With its index in its low bits a key is simply sorted; argsort crawls beyond the cache.
        ordered = keys.astype(np.int64) << index_bits
        ordered |= np.arange(len(keys), dtype=np.int32)
        ordered.sort()
        order = (ordered & (2**index_bits - 1)).astype(np.int32)
        ordered >>= index_bits
    else:
        order = np.argsort(keys).astype(np.int32)
        ordered = keys[order]
    is_new = ordered[1:] != ordered[:-1]
    ranks = np.zeros(len(keys), np.int32)
    ranks[order[1:]] = np.cumsum(is_new, dtype=np.int32)
    return ranks


_building = threading.Lock()


def windows(data: Dataset, split: Split, block_size: int) -> Windows:
    """Return a split's examples with `block_size` tokens of context. They are built only once."""
    with _building:  # workers wait for one copy rather than each making their own
        return _windows(data, split, block_size)


@lru_cache(maxsize=64)
def _windows(data: Dataset, split: Split, block_size: int) -> Windows:
    span = data.spans[split]
    keys = _keys_of_examples(data, split, block_size)
    pair = rank(keys)

    example_of_pair = np.empty(pair.max() + 1, np.int32)  # any one of those that have it
    example_of_pair[pair] = np.arange(len(pair), dtype=np.int32)
    # The pairs are in the order of their keys, so those that share a context are neighbours.
    is_new_context = np.diff(keys[example_of_pair] // data.vocab, prepend=-1) != 0
    example_of_context = example_of_pair[is_new_context]

    distances = range(block_size, 0, -1)
    columns = [data.back(distance, span)[example_of_context] for distance in distances]
    return Windows(
        contexts=np.stack(columns, axis=1),
        row=np.cumsum(is_new_context, dtype=np.int32) - 1,
        target=data.tokens[span][example_of_pair],
        count=np.bincount(pair, data.weights(split)),
        pair=pair,
    )


def _keys_of_examples(data: Dataset, split: Split, block_size: int) -> Array:
    """Give each example a number whose digits, in base `vocab`, are its context and its target."""
    keys = np.zeros(data.size(split), np.int64)
    for distance in range(block_size, -1, -1):
        if keys.max() >= 2**62 // data.vocab:  # another digit would overflow; ranks keep the order
            keys = rank(keys).astype(np.int64)
        keys *= data.vocab
        keys += data.back(distance, data.spans[split])
    return keys
