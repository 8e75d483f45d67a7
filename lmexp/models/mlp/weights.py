"""The model's tensors: their names, shapes and initial values, in NumPy for every engine."""

import math
from typing import NamedTuple

import numpy as np

from lmexp.models.family import Weights
from lmexp.models.mlp.spec import MlpSpec

# Initial hidden weights have deviation gain / sqrt(fan_in). GELU's gain is 1 / sqrt(E[gelu(z)^2]),
# as sqrt(2) is for ReLU.
GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "gelu": 1.53}


class Slot(NamedTuple):
    shape: tuple[int, ...]
    mean: float = 0.0
    deviation: float = 0.0


def layout(spec: MlpSpec, vocab: int) -> dict[str, Slot]:
    inputs, hidden = spec.block_size * spec.emb_dim, spec.n_hidden
    slots = {"C": Slot((vocab, spec.emb_dim), deviation=1)}
    for layer in range(1, spec.n_layers + 1):
        fan_in = inputs if layer == 1 else hidden
        scale = spec.init_scale or GAINS[spec.activation] / math.sqrt(fan_in)
        slots[f"W{layer}"] = Slot((fan_in, hidden), deviation=scale)
        slots[f"b{layer}"] = Slot((hidden,), deviation=0.01)
        if spec.batchnorm:
            slots[f"gain{layer}"] = Slot((hidden,), mean=1)
            slots[f"running_mean{layer}"] = Slot((hidden,))
            slots[f"running_var{layer}"] = Slot((hidden,), mean=1)
    # A nearly silent output layer makes the first loss about ln(vocab).
    slots["W_out"] = Slot((hidden, vocab), deviation=0.01)
    slots["b_out"] = Slot((vocab,))
    if spec.direct:
        slots["W_direct"] = Slot((inputs, vocab))
    return slots


def init(spec: MlpSpec, vocab: int) -> Weights:
    rng = np.random.default_rng([spec.seed, 0])
    return {
        name: mean + deviation * rng.standard_normal(shape, np.float32)
        for name, (shape, mean, deviation) in layout(spec, vocab).items()
    }


def is_trained(name: str) -> bool:
    return not name.startswith("running_")


def n_params(spec: MlpSpec, vocab: int) -> int:
    return sum(math.prod(s.shape) for name, s in layout(spec, vocab).items() if is_trained(name))


def step_flops(spec: MlpSpec, vocab: int) -> int:
    """Matrix arithmetic in one step: 2 per weight and example forward, and 4 backward."""
    weights = sum(math.prod(s.shape) for name, s in layout(spec, vocab).items() if name[0] == "W")
    return 6 * spec.batch_size * weights
