"""The MLP's training loss, with dropout masks that every engine and device agrees on."""

from functools import partial

import torch
from torch import Tensor

from lmexp.models.mlp.definition import Params, logits
from lmexp.models.mlp.family import MlpSpec
from lmexp.models.mlp.noise import FIRST_LAYER_GROUP, GROUP, scramble


def loss(p: Params, context: Tensor, target: Tensor, keys: Tensor, spec: MlpSpec) -> Tensor:
    """Mean cross-entropy of a batch. `keys` holds one random number per example."""
    log_probs = logits(p, context, spec, partial(dropout, keys)).log_softmax(1)
    return -log_probs.gather(1, target[:, None]).mean()


def dropout(keys: Tensor, x: Tensor, rate: float, layer: int) -> Tensor:
    """Layer 0 is the embeddings [B, T, E]; the others are [B, H]."""
    group: Tensor | int = FIRST_LAYER_GROUP + layer
    if layer == 0:
        keys, group = keys[:, None], torch.arange(x.shape[1], 0, -1, device=x.device)[:, None]
    units = group * GROUP + torch.arange(x.shape[-1], device=x.device)
    kept = scramble(keys[..., None], units) >= int(rate * 2**32)
    return x * kept / (1 - rate)
