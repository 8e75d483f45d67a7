"""Activations. A new one is a line in ACTIVATIONS, and runs at once on the reference engine.

Validation reads this file, so it uses tensor methods and leaves torch's slow import to others.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    gain: float  # initial hidden weights have deviation gain / sqrt(fan_in)


def gelu(x: Tensor) -> Tensor:
    from torch.nn import functional

    return functional.gelu(x)


ACTIVATIONS = {
    "tanh": Activation(lambda x: x.tanh(), 5 / 3),
    "relu": Activation(lambda x: x.relu(), math.sqrt(2)),
    "gelu": Activation(gelu, 1.53),  # 1 / sqrt(E[gelu(z)^2]), as sqrt(2) is for ReLU
}
