"""What the MLP's engines share: their first state, exact evaluation and diagnostics."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from lmexp.data.batches import windows
from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models.family import Weights
from lmexp.models.mlp.family import MLP, MlpSpec, is_trained, layout
from lmexp.training.engine import Measure, to_numpy
from lmexp.training.optimizers import OPTIMIZERS

SATURATED = 0.97  # beyond this, tanh passes under 6% of its gradient
PROBE_EXAMPLES = 512


class MlpEngine(ABC):
    """`Any` is a NumPy array or a tensor, so the operations here are those both spell alike."""

    specs: Sequence[MlpSpec]
    data: Dataset
    chunk: int
    threads = 1
    eval_rows: int  # the most contexts to ask of one `nll`

    @abstractmethod
    def advance(self, start: int, rates: Array) -> Array: ...

    @abstractmethod
    def states(self) -> list[Weights]: ...

    @abstractmethod
    def load(self, state: Weights) -> None: ...

    @abstractmethod
    def nll(self, runs: list[int], contexts: Array, row: Array, target: Array) -> Any:
        """[runs, pairs] -log p(target | contexts[row]), for runs of one block size."""

    @abstractmethod
    def hidden(self, contexts: Array) -> list[Any]:
        """Each hidden layer's output [R, contexts, H], given contexts of the largest block size."""

    @abstractmethod
    def weight(self, name: str) -> Any:
        """[R, ...] A copy of this parameter."""

    @abstractmethod
    def gradient(self, name: str) -> Any:
        """[R, ...] This parameter's gradient in the last step."""

    def _pieces(self, split: Split) -> Iterator[tuple[list[int], Any, Array]]:
        """Runs of one block size, their NLL on some distinct pairs, and those pairs' counts."""
        for block_size in {spec.block_size for spec in self.specs}:
            runs = [i for i, spec in enumerate(self.specs) if spec.block_size == block_size]
            w = windows(self.data, split, block_size)
            for contexts, pairs, row in w.pieces(self.eval_rows):
                yield runs, self.nll(runs, contexts, row, w.target[pairs]), w.count[pairs]

    def mean_nll(self, split: Split) -> Array:
        total = np.zeros(len(self.specs))
        for runs, nll, count in self._pieces(split):
            if isinstance(nll, np.ndarray):
                total[runs] += (nll * count).sum(1)
            else:  # summed on the device, which is quicker than fetching it
                total[runs] += to_numpy((nll.double() * nll.new_tensor(count)).sum(1))
        return total / self.data.mass(split)

    def example_nll(self, split: Split) -> list[Array]:
        parts: list[list[Array]] = [[] for _ in self.specs]
        for runs, nll, _ in self._pieces(split):
            for run, part in zip(runs, to_numpy(nll), strict=True):
                parts[run].append(part)
        return [
            np.concatenate(part)[windows(self.data, split, spec.block_size).pair]
            for part, spec in zip(parts, self.specs, strict=True)
        ]

    def probe(self, block_size: int, size: int) -> tuple[Array, Array]:
        """The contexts and targets of a fixed, evenly spread sample of training examples."""
        index = np.linspace(0, self.data.size("train") - 1, size).astype(np.int64)
        return windows(self.data, "train", block_size).examples(index)

    def probe_nll(self, size: int) -> float:
        contexts, targets = self.probe(self.specs[0].block_size, size)
        return float(to_numpy(self.nll([0], contexts, np.arange(size), targets)).mean())

    def next_log_probs(self, run: int, prefixes: Array) -> Array:
        size, vocab = self.specs[run].block_size, self.data.vocab
        contexts = np.pad(prefixes, [(0, 0), (size, 0)])[:, -size:]
        row, target = np.divmod(np.arange(len(contexts) * vocab), vocab)
        return -to_numpy(self.nll([run], contexts, row, target)).reshape(-1, vocab)

    def watch(self) -> Measure:
        names = filter(is_trained, layout(self.specs[0], self.data.vocab))
        before = {name: self.weight(name) for name in names}
        return lambda: self._health(before)

    def _health(self, before: dict[str, Any]) -> dict[str, Array]:
        contexts, _ = self.probe(max(spec.block_size for spec in self.specs), PROBE_EXAMPLES)
        units = np.array([spec.n_hidden for spec in self.specs])  # a stack's padding is not counted
        found = {}
        for layer, h in enumerate(self.hidden(contexts), 1):
            if self.specs[0].activation == "tanh":
                saturated = to_numpy((abs(h) > SATURATED).sum((1, 2)))
                found[f"saturated_{layer}"] = saturated / (units * PROBE_EXAMPLES)
            else:
                found[f"dead_{layer}"] = 1 - to_numpy((h > 0).any(1).sum(1)) / units
            found[f"grad_norm_{layer}"] = _norm(self.gradient(f"W{layer}"))
        for name, old in before.items():
            column = re.sub(r"^W(?=\d)", "", name)  # a hidden layer's weights go by its number
            found[f"update_ratio_{column}"] = _norm(self.weight(name) - old) / _norm(old)
        return found


def _norm(stack: Any) -> Array:
    return np.sqrt(to_numpy((stack * stack).sum(tuple(range(1, stack.ndim)))))


def create(
    name: str,
    specs: Sequence[MlpSpec],
    data: Dataset,
    device: str,
    states: list[Weights] | None = None,
) -> MlpEngine:
    module = import_module(f"{__package__}.{'fused.engine' if name == 'fused' else name}")
    states = states or [initial_state(spec, data) for spec in specs]
    return getattr(module, name.title())(specs, data, device, states)


def initial_state(spec: MlpSpec, data: Dataset) -> Weights:
    weights = MLP.initial(spec, data)
    return weights | {
        f"{slot}/{name}": np.zeros_like(value)
        for slot in OPTIMIZERS[spec.optimizer].slots
        for name, value in weights.items()
        if is_trained(name)
    }
