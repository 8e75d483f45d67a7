"""The MLP behind the family interface: its settings and first weights, with no need of torch."""

import math
from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Dataset
from lmexp.errors import unknown
from lmexp.models.family import Profile, Weights
from lmexp.package import PACKAGE, as_loaded
from lmexp.parts.source import Source
from lmexp.settings.mlp import MlpSpec
from lmexp.settings.spec import RunSpec
from lmexp.settings.validation import validated
from lmexp.settings.values import Config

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


def step_flops(spec: MlpSpec, vocab: int) -> int:
    """Matrix arithmetic in one step: 2 per weight and example forward, and 4 backward."""
    weights = sum(math.prod(s.shape) for name, s in layout(spec, vocab).items() if name[0] == "W")
    return 6 * spec.batch_size * weights


class Mlp:
    @property
    def source(self) -> Source:
        path = "models/mlp/definition.py"
        return Source(f"lmexp/{path}", as_loaded(PACKAGE / path), bundled=True)

    def spec(self, config: Config) -> MlpSpec:
        spec = validated(MlpSpec, config)
        if spec.activation not in GAINS:
            raise unknown("activation", spec.activation, GAINS)
        return spec

    def initial(self, spec: RunSpec, data: Dataset) -> Weights:
        assert isinstance(spec, MlpSpec)
        weights = init(spec, data.vocab)
        if data.vocabulary.of_words:  # or thousands of steps would go on learning frequencies
            counts = np.log(np.bincount(data.tokens[data.spans["train"]], minlength=data.vocab) + 1)
            weights["b_out"] = (counts - counts.mean()).astype(np.float32)
        return weights

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        assert isinstance(spec, MlpSpec)
        shapes = {name: slot.shape for name, slot in layout(spec, vocab).items()}
        size = sum(math.prod(shape) for name, shape in shapes.items() if is_trained(name))
        units = max(spec.block_size * spec.emb_dim, spec.n_hidden, vocab)
        activations = (spec.n_layers + 2) * units * max(spec.batch_size, 128)
        return Profile(
            shapes=shapes,
            embedding="C",
            n_params=size,
            step_flops=step_flops(spec, vocab),
            bytes=4 * (10 * size + 8 * activations),  # with gradients, optimizer slots and copies
        )


MLP = Mlp()
