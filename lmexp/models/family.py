"""All that the rest of lmexp knows of a model."""

from dataclasses import dataclass
from typing import Protocol

from lmexp.data.dataset import Array, Dataset
from lmexp.parts.source import Source
from lmexp.settings.spec import RunSpec

Weights = dict[str, Array]


def weights_of(state: Weights) -> Weights:
    return {name: value for name, value in state.items() if "/" not in name}


def under(tensors: Weights, prefix: str) -> Weights:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


@dataclass(frozen=True)
class Profile:
    shapes: dict[str, tuple[int, ...]]
    embedding: str | None  # the tensor that has a row for each token
    n_params: int
    step_flops: int  # 2 for each weight and token forward, and 4 backward
    bytes: int  # an estimate, in training
    sequence: bool = False


class Family(Protocol):
    @property
    def source(self) -> Source: ...

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        """Raises LmexpError for a model that is unfit to train."""

    def initial(self, spec: RunSpec, data: Dataset) -> Weights | None:
        """Its first weights, unless its `Model` draws them itself from the seed."""


@dataclass(frozen=True)
class FileFamily:
    source: Source

    def initial(self, spec: RunSpec, data: Dataset) -> None:
        return None

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        from lmexp.models.network import examine

        return examine(self.source, tuple(spec.model_arguments().items()), vocab, spec.batch_size)
