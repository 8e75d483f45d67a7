"""Examples as rows of tokens, for a model that scores every position of a row.

A training batch depends on the seed and the step alone, so resuming a run needs no state from here.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split

IGNORED = -100  # the target of a position that is not scored, as torch's losses expect
MAX_PADDING = 0.1  # the share of a band's positions that lie past the ends of its words
TEXT_CONTEXT = 64  # the most tokens of a text that a model with no block_size reads
GOLDEN = 0.618034  # the fractions of its multiples spread evenly between 0 and 1


def coprime(stride: int, size: int) -> int:
    """Return the first stride, from this one on, that visits each of `size` places."""
    while math.gcd(stride, size) != 1:
        stride += 1
    return stride


def shuffled(seed: int, first: int, count: int, size: int) -> tuple[Array, Array]:
    """Draw from `size` items in passes, and return the pass and the item of each draw.

    The `count` draws are those from number `first` on. A pass visits every item once, by a stride
    of its own, so no order has to be stored.
    """
    passes, places = np.divmod(np.arange(first, first + count), size)
    items = np.empty(count, np.int64)
    for number in np.unique(passes).tolist():
        rng = np.random.default_rng([seed, 3, number])
        start = rng.integers(size)
        stride = coprime(int(rng.uniform(0.2, 0.8) * size), size)
        in_pass = slice(*passes.searchsorted([number, number + 1]))
        items[in_pass] = (start + stride * places[in_pass]) % size
    return passes, items


def first_seen(position: Any, reach: int) -> Any:
    """Return where the row starts that scores this position of a text. Sampling reads from there.

    Rows are `reach` long and overlap by half.
    """
    stride = max(1, reach // 2)
    row = np.maximum((position - reach) // stride + 1, 0)
    return row * stride


@dataclass(frozen=True)
class Batch:
    inputs: Array  # [B, L]
    targets: Array  # [B, L]
    examples: Array  # [B, L] each position's number in the split


class Draw(NamedTuple):
    """A training batch. Its summed loss over `mean_tokens` weighs all the split's tokens alike."""

    batch: Batch
    mean_tokens: float  # how many tokens such a batch predicts on average


@dataclass(frozen=True)
class Rows:
    """A split cut into rows, so that each of its examples is scored in exactly one."""

    inputs: Array  # [examples] the token before each
    targets: Array  # [examples]
    start: Array  # [rows] the row's first example
    width: Array  # [rows] its number of examples
    scored: Array  # [rows] how many of those, at its end, are scored; the others are context
    bands: list[Array]  # groups of rows of like width, each in ascending order of width

    def batch(self, rows: Array) -> Batch:
        """Put these rows into one batch, padded to the widest."""
        width = self.width[rows, None]  # [B, 1]
        first_scored = width - self.scored[rows, None]  # [B, 1]
        columns = np.arange(width.max())  # [L]
        examples = self.start[rows, None] + np.minimum(columns, width - 1)  # [B, L]
        is_scored = (columns >= first_scored) & (columns < width)
        targets = np.where(is_scored, self.targets[examples].astype(np.int64), IGNORED)
        return Batch(self.inputs[examples].astype(np.int64), targets, examples)


def _rows_of_text(data: Dataset, split: Split, reach: int) -> Rows:
    """Cut a text into rows that overlap by half. Each scores what the one before has not."""
    span = data.spans[split]
    size = data.size(split)
    start = np.unique(first_seen(np.arange(size), reach))
    width = np.minimum(reach, size - start)
    scored = np.diff(start + width, prepend=0)
    bands = [np.argsort(width, kind="stable")]
    return Rows(data.back(1, span), data.tokens[span], start, width, scored, bands)


def _rows_of_words(data: Dataset, split: Split, limit: int) -> Rows:
    """Give each word a row. Its tokens beyond `limit` each get another, which scores them alone."""
    span = data.spans[split]
    targets = data.tokens[span]
    length = data.position[span].astype(np.int32) + 1  # of the word, up to and with this token
    last = np.flatnonzero((targets == 0) | (length >= limit))  # [rows] the row's last example
    width = np.minimum(length[last], limit)
    start = last + 1 - width
    scored = np.where(length[last] > limit, 1, width)
    return Rows(data.back(1, span), targets, start, width, scored, _bands(width))


def _bands(width: Array) -> list[Array]:
    """Group the rows, each group as wide a range of widths as MAX_PADDING allows."""
    order = np.argsort(width, kind="stable")
    widths = width[order]
    bands = []
    band_start = 0
    starts_of_widths = np.flatnonzero(np.diff(widths)) + 1
    for start in starts_of_widths.tolist():
        next_width = widths[start]
        stop = widths.searchsorted(next_width, "right")
        would_pad_too_much = widths[band_start:stop].mean() < (1 - MAX_PADDING) * next_width
        if would_pad_too_much:
            bands.append(order[band_start:start])
            band_start = start
    bands.append(order[band_start:])
    return bands


class _TextSampler:
    """Draws stretches of a text, with every position scored. Each pass cuts it in other places."""

    def __init__(self, rows: Rows, reach: int) -> None:
        self.rows = rows
        self.reach = reach

    def draw(self, seed: int, step: int, tokens: int) -> Draw:
        size = len(self.rows.targets)
        count = math.ceil(tokens / min(self.reach, size))  # of stretches in a batch
        length = min(math.ceil(tokens / count), size)
        room_to_shift = min(size - length, length - 1)
        stretches_a_pass = (size - room_to_shift) // length
        left_over = size - stretches_a_pass * length

        passes, stretch = shuffled(seed, step * count, count, stretches_a_pass)
        shift = (passes * GOLDEN % 1 * (left_over + 1)).astype(int)
        start = stretch * length + shift  # [B]
        examples = start[:, None] + np.arange(length)  # [B, L]
        inputs = self.rows.inputs[examples].astype(np.int64)
        targets = self.rows.targets[examples].astype(np.int64)
        return Draw(Batch(inputs, targets, examples), examples.size)


class _WordSampler:
    """Draws words of one band at a time, so that a batch needs little padding.

    A pass lays the shuffled bands end to end on a line, on which each is as long as its weighted
    tokens. Each step of the pass reads from another place on that line.
    """

    def __init__(self, rows: Rows, weights: Array | None) -> None:
        self.rows = rows
        row_weight = np.ones(len(rows.start))
        if weights is not None:
            row_weight = weights[rows.start]
        weighted_tokens = row_weight * rows.scored
        band_tokens = np.array([weighted_tokens[band].sum() for band in rows.bands])
        self.edges = np.append(0, band_tokens.cumsum())  # [bands + 1] on the line
        self.running_weights = [row_weight[band].cumsum() for band in rows.bands]

    def _place(self, seed: int, step: int, tokens: int) -> tuple[int, float]:
        """Return the number of a step's pass, and its place on the line."""
        total = self.edges[-1]
        steps_a_pass = max(1, round(total / tokens))
        pass_number = step // steps_a_pass
        stride = coprime(round(GOLDEN * steps_a_pass), steps_a_pass)  # so that lengths take turns
        slot = step * stride % steps_a_pass
        offset = (pass_number + seed) * GOLDEN % 1
        return pass_number, (slot + offset) / steps_a_pass * total

    def draw(self, seed: int, step: int, tokens: int) -> Draw:
        pass_number, place = self._place(seed, step, tokens)
        band_number = self.edges.searchsorted(place, "right") - 1
        band = self.rows.bands[band_number]
        running_weight = self.running_weights[band_number]
        band_weight = running_weight[-1]
        low, high = self.edges[band_number : band_number + 2]

        tokens_a_row = (high - low) / band_weight
        mean_rows = max(1.0, tokens / tokens_a_row)
        rng = np.random.default_rng([seed, 2, step])
        row_count = int(mean_rows + rng.random())  # rounded at random, so that the mean holds

        # The band's weight is cut into equal shares, which are its rows if it has no weights.
        progress = (place - low) / (high - low)
        first_share = int((pass_number + progress) * len(band))
        _, shares = shuffled(seed, first_share, row_count, len(band))
        points = (shares + rng.random(row_count)) * band_weight / len(band)
        chosen = band[running_weight.searchsorted(points, "right")]
        return Draw(self.rows.batch(chosen), mean_rows * tokens_a_row)


@lru_cache(maxsize=8)  # so that the runs of a stack share one
class Sequences:
    """The batches of one split, for a model that reads at most `limit` tokens."""

    def __init__(self, data: Dataset, split: Split, limit: int | None = None) -> None:
        self._sampler: _TextSampler | _WordSampler
        if data.is_text:
            reach = limit or TEXT_CONTEXT
            self._rows = _rows_of_text(data, split, reach)
            self._sampler = _TextSampler(self._rows, reach)
        else:
            self._rows = _rows_of_words(data, split, limit or np.iinfo(np.int32).max)
            self._sampler = _WordSampler(self._rows, data.weights(split))

    def draw(self, seed: int, step: int, tokens: int) -> Draw:
        """Return a step's batch, which predicts `tokens` on average, or one longer word."""
        return self._sampler.draw(seed, step, tokens)

    def batches(self, positions: int) -> Iterator[Batch]:
        """Yield every row once, about `positions` at a time."""
        for band in self._rows.bands:
            widest = int(self._rows.width[band[-1]])
            size = max(1, positions // widest)
            for start in range(0, len(band), size):
                yield self._rows.batch(band[start : start + size])
