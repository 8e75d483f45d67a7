"""Examples as rows of tokens, for a model that scores every position."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split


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


IGNORED = -100  # the target of a position that is not scored, as torch's losses expect
MAX_PADDING = 0.1  # the share of a band's positions that lie past the ends of its words
TEXT_CONTEXT = 64  # the most tokens of a text that a model with no block_size reads
GOLDEN = 0.618034  # its multiples' fractions spread evenly


def first_seen(position: Any, reach: int) -> Any:
    """Where the row starts that scores this position of a text. Sampling reads from there too."""
    stride = max(1, reach // 2)
    return np.maximum((position - reach) // stride + 1, 0) * stride


@dataclass(frozen=True)
class Batch:
    inputs: Array  # [B, L]
    targets: Array  # [B, L]
    examples: Array  # [B, L] each position's number in the split


@lru_cache(maxsize=8)  # a stack's runs share one
class Sequences:
    """A row is a whole word. If a model reads at most `limit` tokens, a word's later tokens
    each get a row of their own, which scores that token alone. A text's rows overlap by half."""

    def __init__(self, data: Dataset, split: Split, limit: int | None = None) -> None:
        span = data.spans[split]
        self.previous, self.tokens = data.back(1, span), data.tokens[span]
        self.reach = (limit or TEXT_CONTEXT) if data.is_text else 0
        if self.reach:
            self.start = np.unique(first_seen(np.arange(len(self.tokens)), self.reach))
            self.width = np.minimum(self.reach, len(self.tokens) - self.start)
            self.scored = np.diff(self.start + self.width, prepend=0)
            self.bands = [np.argsort(self.width, kind="stable")]
            return
        limit = limit or np.iinfo(np.int32).max
        count = data.position[span].astype(np.int32) + 1  # of the word's tokens, up to this one
        last = np.flatnonzero((self.tokens == 0) | (count >= limit))
        self.width = np.minimum(count[last], limit)
        self.start = last + 1 - self.width
        self.scored = np.where(count[last] > limit, 1, self.width)
        self.bands = list(self._bands())
        weights = data.weights(split)
        each = np.ones(len(last)) if weights is None else weights[last]
        tokens = np.array([(each * self.scored)[band].sum() for band in self.bands])
        self._edges = np.append(0, tokens.cumsum())
        self._running = [each[band].cumsum() for band in self.bands]

    def _bands(self) -> Iterator[Array]:
        """The rows in groups, each as wide a range of lengths as MAX_PADDING allows."""
        order = np.argsort(self.width, kind="stable")
        widths, first = self.width[order], 0
        for start in (np.flatnonzero(np.diff(widths)) + 1).tolist():
            stop = widths.searchsorted(widths[start], "right")
            if widths[first:stop].mean() < (1 - MAX_PADDING) * widths[start]:
                yield order[first:start]
                first = start
        yield order[first:]

    def _batch(self, rows: Array) -> Batch:
        width, scored = self.width[rows, None], self.scored[rows, None]
        columns = np.arange(width.max())
        examples = self.start[rows, None] + np.minimum(columns, width - 1)
        counted = (columns < width) & (columns >= width - scored)
        targets = np.where(counted, self.tokens[examples].astype(np.int64), IGNORED)
        return Batch(self.previous[examples].astype(np.int64), targets, examples)

    def _stretches(self, seed: int, step: int, tokens: int) -> Batch:
        """Of a text, with every position scored. Each pass cuts it in other places."""
        size = len(self.tokens)
        count = -(-tokens // min(self.reach, size))
        length = min(-(-tokens // count), size)
        spare = min(size - length, length - 1)
        rows = (size - spare) // length
        passes, row = shuffled(seed, step * count, count, rows)
        shift = (passes * GOLDEN % 1 * (size - rows * length + 1)).astype(int)
        examples = (row * length + shift)[:, None] + np.arange(length)
        inputs, targets = (t[examples].astype(np.int64) for t in (self.previous, self.tokens))
        return Batch(inputs, targets, examples)

    def _words(self, seed: int, step: int, tokens: int) -> tuple[Batch, float]:
        """A pass lays the shuffled bands end to end, and each step reads from another place."""
        steps = max(1, round(self._edges[-1] / tokens))
        stride = coprime(round(GOLDEN * steps), steps)  # so that lengths take turns
        passes = step // steps
        place = (step * stride % steps + (passes + seed) * GOLDEN % 1) / steps * self._edges[-1]
        number = self._edges.searchsorted(place, "right") - 1
        band, running = self.bands[number], self._running[number]
        low, high = self._edges[number : number + 2]
        row_tokens = (high - low) / running[-1]
        expected = max(1.0, tokens / row_tokens)
        rng = np.random.default_rng([seed, 2, step])
        first = int((passes + (place - low) / (high - low)) * len(band))
        _, shares = shuffled(seed, first, int(expected + rng.random()), len(band))
        # Equal shares of the band's weight, which are its rows if it has no weights.
        drawn = (shares + rng.random(len(shares))) * running[-1] / len(band)
        return self._batch(band[running.searchsorted(drawn, "right")]), expected * row_tokens

    def draw(self, seed: int, step: int, tokens: int) -> tuple[Batch, float]:
        """A batch that predicts `tokens` on average, or one longer word, and that average.
        A summed loss divided by it gives every token of the split the same weight."""
        if self.reach:
            batch = self._stretches(seed, step, tokens)
            return batch, batch.examples.size
        return self._words(seed, step, tokens)

    def batches(self, positions: int) -> Iterator[Batch]:
        """Every row once, about `positions` at a time."""
        for band in self.bands:
            size = max(1, positions // int(self.width[band[-1]]))
            for start in range(0, len(band), size):
                yield self._batch(band[start : start + size])
