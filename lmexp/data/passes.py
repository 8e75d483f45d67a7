"""Shuffled passes over the data. Draws with replacement would skip 37% of it in each pass."""

import math

import numpy as np

from lmexp.data.dataset import Array


def coprime(stride: int, size: int) -> int:
    """The first stride from this one on that visits each of `size` places."""
    while math.gcd(stride, size) != 1:
        stride += 1
    return stride


def shuffled(seed: int, first: int, count: int, size: int) -> tuple[Array, Array]:
    """For `count` draws from number `first` on: the pass, and the item among `size`. A pass visits
    every item once, by a stride of its own, so no order has to be stored."""
    passes, places = np.divmod(np.arange(first, first + count), size)
    items = np.empty(count, np.int64)
    for number in np.unique(passes).tolist():
        rng = np.random.default_rng([seed, 3, number])
        start, stride = rng.integers(size), coprime(int(rng.uniform(0.2, 0.8) * size), size)
        own = slice(*passes.searchsorted([number, number + 1]))
        items[own] = (start + stride * places[own]) % size
    return passes, items
