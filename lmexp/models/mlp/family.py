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


class TensorInit(NamedTuple):
    """The shape of a tensor, and the normal distribution of its first values."""

    shape: tuple[int, ...]
    mean: float = 0.0
    deviation: float = 0.0


def layout(spec: MlpSpec, vocab: int) -> dict[str, TensorInit]:
    """Describe each of the MLP's tensors, in the order in which they are drawn."""
    inputs = spec.block_size * spec.emb_dim
    hidden = spec.n_hidden
    tensors = {"C": TensorInit((vocab, spec.emb_dim), deviation=1)}
    for layer in range(1, spec.n_layers + 1):
        fan_in = inputs if layer == 1 else hidden
        scale = spec.init_scale or GAINS[spec.activation] / math.sqrt(fan_in)
        tensors[f"W{layer}"] = TensorInit((fan_in, hidden), deviation=scale)
        tensors[f"b{layer}"] = TensorInit((hidden,), deviation=0.01)
        if spec.batchnorm:
            tensors[f"gain{layer}"] = TensorInit((hidden,), mean=1)
            tensors[f"running_mean{layer}"] = TensorInit((hidden,))
            tensors[f"running_var{layer}"] = TensorInit((hidden,), mean=1)
    # A nearly silent output layer makes the first loss about ln(vocab).
    tensors["W_out"] = TensorInit((hidden, vocab), deviation=0.01)
    tensors["b_out"] = TensorInit((vocab,))
    if spec.direct:
        tensors["W_direct"] = TensorInit((inputs, vocab))
    return tensors


def init(spec: MlpSpec, vocab: int) -> Weights:
    """Draw the first weights from the run's seed."""
    rng = np.random.default_rng([spec.seed, 0])
    return {
        name: mean + deviation * rng.standard_normal(shape, np.float32)
        for name, (shape, mean, deviation) in layout(spec, vocab).items()
    }


def is_trained(name: str) -> bool:
    """Tell a parameter from one of batch norm's running statistics."""
    return not name.startswith("running_")


def step_flops(spec: MlpSpec, vocab: int) -> int:
    """Count a step's matrix arithmetic: 2 for each weight and example forward, and 4 backward."""
    shapes = [tensor.shape for name, tensor in layout(spec, vocab).items() if name.startswith("W")]
    weights = sum(math.prod(shape) for shape in shapes)
    return 6 * spec.batch_size * weights


class Mlp:
    """The `Family` of the built-in MLP."""

    @property
    def source(self) -> Source:
        path = "models/mlp/definition.py"
        return Source(f"lmexp/{path}", as_loaded(PACKAGE / path), bundled=True)

    def spec(self, config: Config) -> MlpSpec:
        """Validate the settings of a run of the MLP."""
        spec = validated(MlpSpec, config)
        if spec.activation not in GAINS:
            raise unknown("activation", spec.activation, GAINS)
        return spec

    def initial(self, spec: RunSpec, data: Dataset) -> Weights:
        assert isinstance(spec, MlpSpec)
        weights = init(spec, data.vocab)
        if data.vocabulary.of_words:  # or thousands of steps would go on learning frequencies
            counts = np.bincount(data.tokens[data.spans["train"]], minlength=data.vocab)
            log_counts = np.log(counts + 1)
            weights["b_out"] = (log_counts - log_counts.mean()).astype(np.float32)
        return weights

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        assert isinstance(spec, MlpSpec)
        shapes = {name: tensor.shape for name, tensor in layout(spec, vocab).items()}
        n_params = sum(math.prod(shape) for name, shape in shapes.items() if is_trained(name))
        widest = max(spec.block_size * spec.emb_dim, spec.n_hidden, vocab)
        activations = (spec.n_layers + 2) * widest * max(spec.batch_size, 128)
        floats = 10 * n_params + 8 * activations  # with gradients, optimizer slots and copies
        return Profile(
            shapes=shapes,
            embedding="C",
            n_params=n_params,
            step_flops=step_flops(spec, vocab),
            bytes=4 * floats,
        )


MLP = Mlp()
