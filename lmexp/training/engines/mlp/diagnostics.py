"""What both of the MLP's engines measure alike."""

import re
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lmexp.data.batches import windows
from lmexp.data.dataset import Array, Dataset
from lmexp.models.family import Weights
from lmexp.models.mlp.family import MlpSpec
from lmexp.training.engine import Measure, update_ratios

SATURATED = 0.97  # beyond this, tanh passes under 6% of its gradient
PROBE_EXAMPLES = 512


class Diagnosed(ABC):
    spec: MlpSpec
    data: Dataset

    @abstractmethod
    def hidden(self, contexts: Array) -> list[Array]:
        """Each hidden layer's output [contexts, H]."""

    @abstractmethod
    def parameters(self) -> Weights:
        """Copies of them."""

    @abstractmethod
    def gradients(self) -> Weights:
        """In the last step."""

    def probe(self, size: int) -> tuple[Array, Array]:
        """The contexts and targets of a fixed, evenly spread sample of training examples."""
        index = np.linspace(0, self.data.size("train") - 1, size).astype(np.int64)
        return windows(self.data, "train", self.spec.block_size).examples(index)

    def watch(self) -> Measure:
        before = self.parameters()
        return lambda: self._health(before)

    def _health(self, before: Weights) -> dict[str, float]:
        found, gradients = dict[str, Any](), self.gradients()
        for layer, h in enumerate(self.hidden(self.probe(PROBE_EXAMPLES)[0]), 1):
            if self.spec.activation == "tanh":
                found[f"saturated_{layer}"] = np.count_nonzero(abs(h) > SATURATED) / h.size
            else:
                found[f"dead_{layer}"] = 1 - (h > 0).any(0).mean()
            found[f"grad_norm_{layer}"] = np.linalg.norm(gradients.get(f"W{layer}", np.nan))
        ratios = update_ratios(before, self.parameters())
        # A hidden layer's weights go by its number.
        return found | {re.sub(r"_W(?=\d)", "_", name): ratio for name, ratio in ratios.items()}
