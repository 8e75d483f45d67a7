"""The health of the MLP's layers, which both of its engines measure alike."""

from typing import Protocol

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.data.windows import windows
from lmexp.models.family import Weights
from lmexp.settings.mlp import MlpSpec
from lmexp.training.engine import Measure, update_ratios

SATURATED = 0.97  # beyond this, tanh passes under 6% of its gradient
PROBE_EXAMPLES = 512


class MlpDiagnostics(Protocol):
    """A base for an engine, which has to define `hidden`, `parameters` and `gradients`."""

    spec: MlpSpec
    data: Dataset

    def hidden(self, contexts: Array) -> list[Array]:
        """Return each hidden layer's output [contexts, n_hidden]."""

    def parameters(self) -> Weights:
        """Return copies of the trained tensors."""

    def gradients(self) -> Weights:
        """Return the gradients of the latest step."""

    def probe(self, size: int) -> tuple[Array, Array]:
        """Return the contexts and targets of a fixed, evenly spread sample of training examples."""
        examples = np.linspace(0, self.data.size("train") - 1, size).astype(np.int64)
        return windows(self.data, "train", self.spec.block_size).examples(examples)

    def watch(self) -> Measure:
        before = self.parameters()
        return lambda: self._layer_health() | self._update_ratios(before)

    def _layer_health(self) -> dict[str, float]:
        contexts, _ = self.probe(PROBE_EXAMPLES)
        gradients = self.gradients()
        health = {}
        for layer, h in enumerate(self.hidden(contexts), 1):
            if self.spec.activation == "tanh":
                health[f"saturated_{layer}"] = float(np.count_nonzero(abs(h) > SATURATED) / h.size)
            else:
                ever_active = (h > 0).any(axis=0)
                health[f"dead_{layer}"] = float(1 - ever_active.mean())
            gradient = gradients.get(f"W{layer}", np.nan)  # a user's optimizer may freeze a layer
            health[f"grad_norm_{layer}"] = float(np.linalg.norm(gradient))
        return health

    def _update_ratios(self, before: Weights) -> dict[str, float]:
        """Return the update ratios, in which a hidden layer's weights go by the layer's number."""
        layers = range(1, self.spec.n_layers + 1)
        renamed = {f"update_ratio_W{layer}": f"update_ratio_{layer}" for layer in layers}
        ratios = update_ratios(before, self.parameters())
        return {renamed.get(name, name): ratio for name, ratio in ratios.items()}
