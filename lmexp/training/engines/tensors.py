"""Hands torch's tensors to the rest of lmexp, which uses NumPy."""

import torch
from torch import Tensor

from lmexp.models.family import Weights

Tensors = dict[str, Tensor]


def arrays(tensors: Tensors) -> Weights:
    """Return a copy of each tensor as an array."""
    copies = {}
    for name, tensor in tensors.items():
        if tensor.dtype == torch.bfloat16:  # NumPy has no such type
            tensor = tensor.float()
        copies[name] = tensor.detach().to_dense().cpu().numpy().copy()
    return copies
