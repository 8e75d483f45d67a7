"""What every engine offers."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from lmexp.data.batches import shuffled
from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models.family import Weights
from lmexp.settings.spec import RunSpec

Measure = Callable[[], dict[str, Array]]


class Engine(Protocol):
    """Trains R runs in step; R is 1 except in a stack."""

    chunk: int  # the most steps to ask of one `advance`
    threads: int  # that it may use from now on

    def advance(self, start: int, rates: Array) -> Array:
        """Take the steps from `start` on at these rates [R, steps]; return their losses."""

    def mean_nll(self, split: Split) -> Array:
        """[R] Exact nats per token."""

    def example_nll(self, split: Split) -> list[Array]:
        """For each run, the NLL of every example in the split."""

    def probe_nll(self, size: int) -> float:
        """The first run's NLL on a fixed sample of about `size` training examples."""

    def next_log_probs(self, run: int, prefixes: Array) -> Array:
        """[n, vocab] after these tokens [n, length]."""

    def watch(self) -> Measure:
        """Call it before a step, and its result after: any diagnostics, each [R]."""

    def states(self) -> list[Weights]:
        """Copies of each run's weights and its optimizer's "slot/name": all it needs to go on."""

    def load(self, state: Weights) -> None:
        """Overwrite these tensors of a lone run."""


def to_numpy(array: Any) -> Array:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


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
