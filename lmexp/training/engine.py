"""The interface of an engine, and the batches and diagnostics that all engines have in common."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.sequences import shuffled
from lmexp.models.family import Weights
from lmexp.parts.blame import PartError
from lmexp.settings.spec import RunSpec
from lmexp.training.snapshot import Snapshot

# One number for each step, under "batch_loss" and under any other name that the loss logs.
StepLogs = dict[str, Array]
Measure = Callable[[], dict[str, float]]


class Engine(Protocol):
    """An engine holds one run's weights and optimizer, takes its steps, and scores it."""

    chunk: int  # the most steps to ask of one `advance`
    threads: int  # the threads that it may use from now on

    def advance(self, start: int, rates: Array) -> StepLogs:
        """Take one step at each of these rates. The first is step number `start`."""

    def example_nll(self, split: Split) -> Array:
        """Return the NLL of each example in the split."""

    def mean_nll(self, split: Split) -> float:
        """Return the mean NLL of the split."""

    def probe_nll(self, size: int) -> float:
        """Return the mean NLL of a fixed sample of about `size` training examples."""

    def next_log_probs(self, prefixes: Array, text: bool) -> Array:
        """Return log-probabilities [n, vocab] after the tokens [n, length] of words or texts."""

    def watch(self) -> Measure:
        """Call this before a step. After the step, the returned function gives its diagnostics."""

    def state(self) -> Weights:
        """Return copies of the weights, and of the optimizer's tensors under "slot/name"."""

    def load(self, state: Weights) -> None:
        """Overwrite the tensors that `state` names."""

    def snapshot(self) -> Snapshot:
        """Describe all that decides its later steps, including what `state` leaves out."""


class CannotStack(PartError):
    """A stack cannot do what the plain loop would. The message says why, as a clause."""


class StackedEngines(Protocol):
    """A stack takes the steps of several engines at once."""

    chunk: int  # the most steps to ask of one `advance`

    def advance(self, start: int, rates: Array) -> list[StepLogs]:
        """Take steps from number `start` on. `rates` is [runs, steps]."""


class Draws(NamedTuple):
    examples: Array  # [steps, batch_size] indices into the training split
    keys: Array  # [steps, batch_size] a random number for each example, from which dropout draws


def draws(spec: RunSpec, data: Dataset, start: int, steps: int) -> Draws:
    """Draw the batches of `steps` steps from number `start` on.

    Any step can be drawn without those before it, so neither chunking nor resuming changes a batch.
    """
    first_draw = start * spec.batch_size
    stream = np.random.PCG64([spec.seed, 1]).advance(first_draw)
    bits = stream.random_raw((steps, spec.batch_size))
    keys = (bits & 0xFFFFFFFF).view(np.int64)
    if data.is_text:
        _, examples = shuffled(spec.seed, first_draw, bits.size, data.size("train"))
        return Draws(examples.reshape(bits.shape), keys)
    return Draws(data.pick(bits >> 32), keys)


def update_ratios(before: Weights, after: Weights) -> dict[str, float]:
    """Return how far a step moved each tensor, as a share of the tensor's norm."""
    ratios = {}
    for name, old in before.items():
        update = after[name] - old
        ratios[f"update_ratio_{name}"] = float(np.linalg.norm(update) / np.linalg.norm(old))
    return ratios
