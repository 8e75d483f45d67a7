"""What every engine offers."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from lmexp.data.batches import shuffled
from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models.family import Weights
from lmexp.settings.spec import RunSpec

Numbers = dict[str, Array]  # for each step: "batch_loss", and whatever else the loss gives
Measure = Callable[[], dict[str, float]]


class Engine(Protocol):
    """Trains one run."""

    chunk: int  # the most steps to ask of one `advance`
    threads: int  # that it may use from now on

    def advance(self, start: int, rates: Array) -> Numbers:
        """Take the steps from `start` on, at these rates."""

    def example_nll(self, split: Split) -> Array: ...

    def mean_nll(self, split: Split) -> float: ...

    def probe_nll(self, size: int) -> float:
        """On a fixed sample of about `size` training examples."""

    def next_log_probs(self, prefixes: Array) -> Array:
        """[n, vocab] after these tokens [n, length]."""

    def watch(self) -> Measure:
        """Call it before a step, and its result after: any diagnostics."""

    def state(self) -> Weights:
        """Copies of its weights and its optimizer's "slot/name": all that it needs to go on."""

    def load(self, state: Weights) -> None:
        """Overwrite these tensors."""


def update_ratios(before: Weights, after: Weights) -> dict[str, float]:
    norm = np.linalg.norm
    return {
        f"update_ratio_{k}": float(norm(after[k] - old) / norm(old)) for k, old in before.items()
    }


def weights_of(state: Weights) -> Weights:
    return {name: value for name, value in state.items() if "/" not in name}


def under(tensors: Weights, prefix: str) -> Weights:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def draws(spec: RunSpec, data: Dataset, start: int, steps: int) -> tuple[Array, Array]:
    """Example indices and dropout keys [steps, batch_size]. Any step can be drawn without
    those before it, so neither chunking nor resuming changes a batch."""
    stream = np.random.PCG64([spec.seed, 1]).advance(start * spec.batch_size)
    raw = stream.random_raw((steps, spec.batch_size))
    keys = (raw & 0xFFFFFFFF).view(np.int64)
    if data.is_text:
        _, index = shuffled(spec.seed, start * spec.batch_size, raw.size, data.size("train"))
        return index.reshape(raw.shape), keys
    return data.pick(raw >> 32), keys
