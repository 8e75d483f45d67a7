"""The interface through which the rest of lmexp knows a model."""

from dataclasses import dataclass
from typing import Protocol

from lmexp.data.dataset import Array, Dataset
from lmexp.parts.source import Source
from lmexp.settings.spec import RunSpec

Weights = dict[str, Array]


def weights_of(state: Weights) -> Weights:
    """Return the model's tensors in an engine's state. The optimizer's have a / in their names."""
    return {name: value for name, value in state.items() if "/" not in name}


def under(tensors: Weights, prefix: str) -> Weights:
    """Return the tensors whose names start with `prefix`, under the rest of their names."""
    return {
        name.removeprefix(prefix): value
        for name, value in tensors.items()
        if name.startswith(prefix)
    }


@dataclass(frozen=True)
class Profile:
    """The shapes and the cost of a model with given settings."""

    shapes: dict[str, tuple[int, ...]]
    embedding: str | None  # the name of the tensor that has a row for each token
    n_params: int
    step_flops: int  # 2 for each weight and token forward, and 4 backward
    bytes: int  # an estimate of its memory in training
    sequence: bool = False  # whether it predicts at every position of its input


class Family(Protocol):
    @property
    def source(self) -> Source:
        """The file that defines its `Model`."""

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        """Return the model's profile, or raise LmexpError if it is unfit to train."""

    def initial(self, spec: RunSpec, data: Dataset) -> Weights | None:
        """Return the first weights, or None if its `Model` draws them itself from the seed."""
