"""The MLP under the plain loop, with dropout masks that every engine and device agrees on."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lmexp.data.dataset import Array
from lmexp.models.family import Weights
from lmexp.models.mlp import definition
from lmexp.models.mlp.family import MLP, is_trained
from lmexp.models.mlp.noise import FIRST_LAYER_GROUP, GROUP, scramble
from lmexp.parts.isolation import isolated
from lmexp.settings.mlp import MlpSpec
from lmexp.training.engine import Measure
from lmexp.training.engines.mlp.diagnostics import MlpDiagnostics
from lmexp.training.engines.module import ModuleEngine
from lmexp.training.engines.tensors import arrays


class TrainableMlp(nn.Module):
    """Holds the MLP's tensors as parameters and buffers, so that an optimizer can train them."""

    def __init__(self, spec: MlpSpec, weights: Weights) -> None:
        super().__init__()
        self.spec = spec
        self.names = list(weights)
        for name, value in weights.items():
            tensor = torch.tensor(value)
            setattr(self, name, nn.Parameter(tensor) if is_trained(name) else nn.Buffer(tensor))

    def forward(self, context: Tensor, keys: Tensor | None = None) -> Tensor:
        """Return the logits. In training, `keys` holds one random number for each example."""
        tensors = {name: getattr(self, name) for name in self.names}
        drop = None if keys is None else partial(dropout, keys)
        return definition.logits(tensors, context, self.spec, drop)


def dropout(keys: Tensor, x: Tensor, rate: float, layer: int) -> Tensor:
    """Drop a share of the embeddings [B, T, E], which are layer 0, or of a hidden layer [B, H]."""
    group: Tensor | int
    if layer == 0:
        keys = keys[:, None]
        group = torch.arange(x.shape[1], 0, -1, device=x.device)[:, None]  # one for each position
    else:
        group = FIRST_LAYER_GROUP + layer
    units = group * GROUP + torch.arange(x.shape[-1], device=x.device)
    kept = scramble(keys[..., None], units) >= int(rate * 2**32)
    return x * kept / (1 - rate)


class Reference(ModuleEngine, MlpDiagnostics):
    """The plain loop, with the MLP's first weights and diagnostics."""

    spec: MlpSpec
    takes_keys = True

    def _trainable_module(self) -> nn.Module:
        weights = MLP.initial(self.spec, self.data)
        return TrainableMlp(self.spec, weights).to(self.device).eval()

    @torch.no_grad()
    def _measure_batch_norm(self) -> None:
        """Make batch norm's statistics those of the present weights.

        From zero, one large batch leaves the momentum's share of its own statistics.
        """
        if not self.spec.batchnorm:
            return
        for statistic in self.module.buffers():
            statistic.zero_()
        contexts = torch.cat(self._measuring_inputs())
        tensors = dict(self.module.state_dict())
        definition.layers(tensors, contexts, self.spec, drop=lambda x, rate, layer: x)
        for statistic in self.module.buffers():
            statistic.div_(definition.BATCHNORM_MOMENTUM)

    def probe_nll(self, size: int) -> float:
        contexts, targets = self.probe(size)
        target_log_probs = self.log_probs(contexts)[np.arange(size), targets]
        return -float(target_log_probs.mean())

    def watch(self) -> Measure:
        return MlpDiagnostics.watch(self)

    def hidden(self, contexts: Array) -> list[Array]:
        with isolated(), torch.no_grad():
            tensors = dict(self.module.state_dict())
            _embeddings, *layers = definition.layers(tensors, self.indices(contexts), self.spec)
        return [h.cpu().numpy() for h in layers]

    def parameters(self) -> Weights:
        return arrays(self.trained)

    def gradients(self) -> Weights:
        return arrays(self.grads)
