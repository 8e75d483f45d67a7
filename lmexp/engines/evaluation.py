"""Exact NLL over a whole split, the same way for every engine."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.windows import windows
from lmexp.engines.base import Engine, to_numpy
from lmexp.spec import RunSpec


def _pieces(
    engine: Engine, specs: Sequence[RunSpec], data: Dataset, split: Split
) -> Iterator[tuple[list[int], Any, Array]]:
    """Runs of one block size, their NLL on some distinct pairs, and those pairs' counts."""
    for block_size in {spec.block_size for spec in specs}:
        runs = [i for i, spec in enumerate(specs) if spec.block_size == block_size]
        w = windows(data, split, block_size)
        for start in range(0, len(w.contexts), engine.eval_rows):
            stop = start + engine.eval_rows
            pairs = slice(*w.row.searchsorted(np.array([start, stop], np.int32)))
            nll = engine.nll(runs, w.contexts[start:stop], w.row[pairs] - start, w.target[pairs])
            yield runs, nll, w.count[pairs]


def mean_nll(engine: Engine, specs: Sequence[RunSpec], data: Dataset, split: Split) -> Array:
    """[runs] Nats per character."""
    total = np.zeros(len(specs))
    for runs, nll, count in _pieces(engine, specs, data, split):
        if isinstance(nll, np.ndarray):
            total[runs] += (nll * count).sum(1)
        else:  # summed on the device, which is quicker than fetching it
            total[runs] += to_numpy((nll.double() * nll.new_tensor(count)).sum(1))
    return total / data.size(split)


def example_nll(
    engine: Engine, specs: Sequence[RunSpec], data: Dataset, split: Split
) -> list[Array]:
    """For each run, the NLL of every example in the split."""
    parts: list[list[Array]] = [[] for _ in specs]
    for runs, nll, _ in _pieces(engine, specs, data, split):
        for run, part in zip(runs, to_numpy(nll), strict=True):
            parts[run].append(part)
    return [
        np.concatenate(part)[windows(data, split, spec.block_size).pair]
        for part, spec in zip(parts, specs, strict=True)
    ]


def probe(data: Dataset, block_size: int, size: int) -> tuple[Array, Array]:
    """The contexts and targets of a fixed, evenly spread sample of training examples."""
    index = np.linspace(0, data.size("train") - 1, size).astype(np.int64)
    return windows(data, "train", block_size).examples(index)
