"""The MLP under the plain loop, with dropout masks that every engine and device agrees on."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lmexp.data.dataset import Array
from lmexp.models.family import Weights
from lmexp.models.mlp import definition
from lmexp.models.mlp.definition import logits
from lmexp.models.mlp.family import MLP, is_trained
from lmexp.models.mlp.noise import FIRST_LAYER_GROUP, GROUP, scramble
from lmexp.parts.isolation import isolated
from lmexp.settings.mlp import MlpSpec
from lmexp.training.engines.mlp.parity import Diagnosed
from lmexp.training.engines.module import ModuleEngine, arrays


class Trainee(nn.Module):
    def __init__(self, spec: MlpSpec, weights: Weights) -> None:
        super().__init__()
        self.spec, self.names = spec, list(weights)
        for name, value in weights.items():
            kind = nn.Parameter if is_trained(name) else nn.Buffer
            setattr(self, name, kind(torch.tensor(value)))

    def forward(self, context: Tensor, keys: Tensor | None = None) -> Tensor:
        """In training, `keys` holds one random number for each example."""
        p = {name: getattr(self, name) for name in self.names}
        return logits(p, context, self.spec, None if keys is None else partial(dropout, keys))


def dropout(keys: Tensor, x: Tensor, rate: float, layer: int) -> Tensor:
    """Layer 0 is the embeddings [B, T, E]; the others are [B, H]."""
    group: Tensor | int = FIRST_LAYER_GROUP + layer
    if layer == 0:
        keys, group = keys[:, None], torch.arange(x.shape[1], 0, -1, device=x.device)[:, None]
    units = group * GROUP + torch.arange(x.shape[-1], device=x.device)
    kept = scramble(keys[..., None], units) >= int(rate * 2**32)
    return x * kept / (1 - rate)


class Reference(ModuleEngine, Diagnosed):
    spec: MlpSpec
    keyed, watch = True, Diagnosed.watch

    def _module(self) -> nn.Module:
        return Trainee(self.spec, MLP.initial(self.spec, self.data)).to(self.device).eval()

    def probe_nll(self, size: int) -> float:
        contexts, targets = self.probe(size)
        return -float(self.log_probs(contexts)[np.arange(size), targets].mean())

    def hidden(self, contexts: Array) -> list[Array]:
        with isolated(), torch.no_grad():
            inputs = self.indices(contexts)
            _, *layers = definition.layers(dict(self.module.state_dict()), inputs, self.spec)
        return [h.cpu().numpy() for h in layers]

    def parameters(self) -> Weights:
        return arrays(self.trained)

    def gradients(self) -> Weights:
        return arrays(self.grads)
