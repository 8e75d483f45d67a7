"""The MLP as a module to train, with dropout masks that every engine and device agrees on."""

from functools import partial

import torch
from torch import Tensor, nn

from lmexp.models.family import Weights
from lmexp.models.mlp.definition import logits
from lmexp.models.mlp.family import MlpSpec, is_trained
from lmexp.models.mlp.noise import FIRST_LAYER_GROUP, GROUP, scramble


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
