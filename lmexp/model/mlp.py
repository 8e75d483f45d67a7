"""The MLP language model of Bengio et al. 2003. This file is its definition.

Shapes: B examples, T = block_size, E = emb_dim, H = n_hidden, V tokens. `keys` holds one random
number per example in training, and is None in evaluation. weights.py makes the tensors in `p`.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from lmexp.model.activations import ACTIVATIONS
from lmexp.model.noise import FIRST_LAYER_GROUP, GROUP, scramble
from lmexp.model.weights import BATCHNORM_EPS, BATCHNORM_MOMENTUM
from lmexp.spec import RunSpec

Params = dict[str, Tensor]


def layers(p: Params, context: Tensor, spec: RunSpec, keys: Tensor | None = None) -> list[Tensor]:
    """The concatenated embeddings [B, T * E], then each hidden layer's output [B, H]."""
    x = F.embedding(context, p["C"])  # [B, T, E]
    if keys is not None and spec.emb_dropout:
        distance = torch.arange(x.shape[1], 0, -1, device=x.device)
        x = dropout(x, spec.emb_dropout, keys[:, None], distance[:, None])
    outputs = [x.flatten(1)]
    for layer in range(1, spec.n_layers + 1):
        z = outputs[-1] @ p[f"W{layer}"]
        if spec.batchnorm:
            running = p[f"running_mean{layer}"], p[f"running_var{layer}"]
            z = batchnorm(z, *running, training=keys is not None) * p[f"gain{layer}"]
        h = ACTIVATIONS[spec.activation].function(z + p[f"b{layer}"])
        if keys is not None and spec.dropout:
            h = dropout(h, spec.dropout, keys, FIRST_LAYER_GROUP + layer)
        outputs.append(h)
    return outputs


def logits(p: Params, context: Tensor, spec: RunSpec, keys: Tensor | None = None) -> Tensor:
    x, *_, h = layers(p, context, spec, keys)
    out = h @ p["W_out"] + p["b_out"]  # [B, V]
    return out + x @ p["W_direct"] if spec.direct else out


def loss(p: Params, context: Tensor, target: Tensor, keys: Tensor, spec: RunSpec) -> Tensor:
    """Mean cross-entropy of a training batch."""
    return -logits(p, context, spec, keys).log_softmax(1).gather(1, target[:, None]).mean()


def batchnorm(z: Tensor, running_mean: Tensor, running_var: Tensor, training: bool) -> Tensor:
    if not training:
        return (z - running_mean) * torch.rsqrt(running_var + BATCHNORM_EPS)
    mean, var = z.mean(0), z.var(0, correction=0)
    unbiased = var.detach() * len(z) / (len(z) - 1)
    running_mean += BATCHNORM_MOMENTUM * (mean.detach() - running_mean)
    running_var += BATCHNORM_MOMENTUM * (unbiased - running_var)
    return (z - mean) * torch.rsqrt(var + BATCHNORM_EPS)


def dropout(x: Tensor, rate: float, keys: Tensor, group: Tensor | int) -> Tensor:
    units = group * GROUP + torch.arange(x.shape[-1], device=x.device)
    kept = scramble(keys[..., None], units) >= int(rate * 2**32)
    return x * kept / (1 - rate)
