"""Checks that a trained model's scores rest on nothing but the tokens before each target.

The examination before training tries a fresh model on a small input. A leak may show only on a long
row, in a large batch, or once training has opened a gate. So this tries the trained model on the
batches that it is scored on.
"""

import math
from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.data.sequences import IGNORED, Sequences
from lmexp.data.windows import windows
from lmexp.models.network import Network
from lmexp.parts.blame import PartError

PROBES = 8  # rows of a batch of windows
TOLERANCE = 0.05  # nats; rounding stays below this, even in half precision
FEWEST_CHANGED = 2  # rounding may flip a single choice, such as that of an expert


class _Probe(NamedTuple):
    """A piece of a batch, which must give the same outputs without the rest."""

    row: int
    length: int  # of the row's start


def refuse_leak(network: Network, data: Dataset, mean_nll: float) -> None:
    """Raise PartError if the validation scores, which have this mean, depend on other input."""
    has_learnt = mean_nll < math.log(network.vocab)
    if not has_learnt:  # it gains nothing by a leak, and its logits may be too large to compare
        return
    batches = _sequence_batches(network, data) if network.sequence else _window_batch(network, data)
    changed = sum(_count_changed(network, inputs, probes) for inputs, probes in batches)
    if changed < FEWEST_CHANGED:
        return
    others = "later tokens or on other rows" if network.sequence else "the other rows"
    raise PartError(
        f"{network.source.path} could see the tokens that it predicts: once trained, its logits "
        f"depend on {others} of a batch. In evaluation, make each prediction use only the tokens "
        "before it, at any length and batch size."
    )


def _spread(size: int) -> list[int]:
    """Return up to PROBES places among `size`, from the first to the last."""
    return np.unique(np.linspace(0, size - 1, PROBES).astype(int)).tolist()


def _window_batch(network: Network, data: Dataset) -> list[tuple[Array, list[_Probe]]]:
    pieces = windows(data, "val", network.block_size).pieces(network.positions)
    contexts, _, _ = next(iter(pieces))
    return [(contexts, [_Probe(row, network.block_size) for row in _spread(len(contexts))])]


def _sequence_batches(network: Network, data: Dataset) -> list[tuple[Array, list[_Probe]]]:
    """Return the batch with the longest rows and the one with the most, each with its probes."""
    batches = list(Sequences(data, "val", network.block_size).batches(network.positions))
    longest = max(batches, key=lambda batch: batch.inputs.shape[::-1])
    fullest = max(batches, key=lambda batch: (batch.targets != IGNORED).sum())
    chosen = [longest] if longest is fullest else [longest, fullest]
    return [(batch.inputs, _sequence_probes(*batch.inputs.shape)) for batch in chosen]


def _sequence_probes(rows: int, width: int) -> list[_Probe]:
    """Cut rows at several places. Most cuts are late, where a leak of a long reach shows."""
    lengths = [width // 4, width // 2, width - 3, width - 2, width - 1, width - 1]
    places = np.linspace(0, rows - 1, len(lengths)).astype(int).tolist()
    probes = [_Probe(row, max(length, 1)) for row, length in zip(places, lengths, strict=True)]
    return list(dict.fromkeys(probes))


def _count_changed(network: Network, inputs: Array, probes: list[_Probe]) -> int:
    in_batch = network.log_probs(inputs)
    changed = 0
    for row, length in probes:
        alone = network.log_probs(inputs[row : row + 1, :length])[0]
        expected = in_batch[row, :length] if network.sequence else in_batch[row]
        # For small changes, this is the mean change of a log-probability.
        distance = np.abs(np.exp(alone) - np.exp(expected)).sum(-1)
        changed += bool(distance.max() > TOLERANCE)
    return changed
