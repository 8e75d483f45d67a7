"""The MLP language model of Bengio et al. 2003. This file is its definition.

Shapes: B examples, T = block_size, E = emb_dim, H = n_hidden, V tokens. `p` holds the tensors and
`spec` the settings. `drop(x, rate, layer)` is dropout in training, and None in evaluation.
Runs keep a copy of this file and exports ship it, so it imports torch alone.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Params = dict[str, Tensor]
Drop = Callable[[Tensor, float, int], Tensor] | None
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "gelu": F.gelu,
}
BATCHNORM_EPS = 1e-5
BATCHNORM_MOMENTUM = 0.01  # batches are small, so the running statistics average many of them


def layers(p: Params, context: Tensor, spec: Any, drop: Drop = None) -> list[Tensor]:
    """The concatenated embeddings [B, T * E], then each hidden layer's output [B, H]."""
    x = F.embedding(context, p["C"])  # [B, T, E]
    if drop and spec.emb_dropout:
        x = drop(x, spec.emb_dropout, 0)
    outputs = [x.flatten(1)]
    for layer in range(1, spec.n_layers + 1):
        z = outputs[-1] @ p[f"W{layer}"]
        if spec.batchnorm:
            running = p[f"running_mean{layer}"], p[f"running_var{layer}"]
            z = batchnorm(z, *running, training=drop is not None) * p[f"gain{layer}"]
        h = ACTIVATIONS[spec.activation](z + p[f"b{layer}"])
        if drop and spec.dropout:
            h = drop(h, spec.dropout, layer)
        outputs.append(h)
    return outputs


def logits(p: Params, context: Tensor, spec: Any, drop: Drop = None) -> Tensor:
    x, *_, h = layers(p, context, spec, drop)
    out = h @ p["W_out"] + p["b_out"]  # [B, V]
    return out + x @ p["W_direct"] if spec.direct else out


def batchnorm(z: Tensor, running_mean: Tensor, running_var: Tensor, training: bool) -> Tensor:
    if not training:
        return (z - running_mean) * torch.rsqrt(running_var + BATCHNORM_EPS)
    mean, var = z.mean(0), z.var(0, correction=0)
    unbiased = var.detach() * len(z) / (len(z) - 1)
    running_mean += BATCHNORM_MOMENTUM * (mean.detach() - running_mean)
    running_var += BATCHNORM_MOMENTUM * (unbiased - running_var)
    return (z - mean) * torch.rsqrt(var + BATCHNORM_EPS)


class Model(nn.Module):
    """Trained tensors in the form that every family has, for scoring and sampling."""

    def __init__(self, vocab: int, **settings: Any) -> None:
        super().__init__()
        self.spec = SimpleNamespace(**settings)

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> None:
        for name, tensor in state_dict.items():
            self.register_buffer(name, tensor)

    def forward(self, context: Tensor) -> Tensor:
        keep: Drop = (lambda x, rate, layer: x) if self.training else None  # for batch norm's sake
        return logits(dict(self.named_buffers()), context, self.spec, keep)
