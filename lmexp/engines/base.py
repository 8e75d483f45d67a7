"""What every engine offers, and the batches that they all train on."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.model.optimizers import OPTIMIZERS
from lmexp.model.weights import Weights, init, is_trained
from lmexp.spec import RunSpec


class Engine(Protocol):
    """Trains R runs in step; R is 1 except in a stack. `Any` is a NumPy array or a tensor."""

    chunk: int  # the most steps to ask of one `advance`
    eval_rows: int  # the most contexts to ask of one `nll`

    def advance(self, start: int, rates: Array) -> Array:
        """Take the steps from `start` on at these rates [R, steps]; return their losses."""

    def nll(self, runs: list[int], contexts: Array, row: Array, target: Array) -> Any:
        """[runs, pairs] -log p(target | contexts[row]), for runs of one block size."""

    def hidden(self, contexts: Array) -> list[Any]:
        """Each hidden layer's output [R, contexts, H], given contexts of the largest block size."""

    def weight(self, name: str) -> Any:
        """[R, ...] A copy of this parameter."""

    def gradient(self, name: str) -> Any:
        """[R, ...] This parameter's gradient in the last step."""

    def states(self) -> list[Weights]:
        """Each run's weights and optimizer slots: all that a fresh engine needs to go on."""


def to_numpy(array: Any) -> Array:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def create(
    name: str,
    specs: Sequence[RunSpec],
    data: Dataset,
    device: str,
    states: list[Weights] | None = None,
) -> Engine:
    module = import_module(f"lmexp.engines.{'fused.engine' if name == 'fused' else name}")
    states = states or [initial_state(spec, data.vocab) for spec in specs]
    return getattr(module, name.title())(specs, data, device, states)


def initial_state(spec: RunSpec, vocab: int) -> Weights:
    weights = init(spec, vocab)
    return weights | {
        f"{slot}/{name}": np.zeros_like(value)
        for slot in OPTIMIZERS[spec.optimizer].slots
        for name, value in weights.items()
        if is_trained(name)
    }


def draws(spec: RunSpec, examples: int, start: int, steps: int) -> tuple[Array, Array]:
    """Example indices and dropout keys [steps, batch_size]. Any step can be drawn without
    those before it, so neither chunking nor resuming changes a batch."""
    stream = np.random.PCG64([spec.seed, 1]).advance(start * spec.batch_size)
    raw = stream.random_raw((steps, spec.batch_size))
    return ((raw >> 32) * examples >> 32).view(np.int64), (raw & 0xFFFFFFFF).view(np.int64)
