"""All that the rest of lmexp knows of a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from lmexp.data.dataset import Array, Dataset
from lmexp.paths import digest
from lmexp.settings.fields import Config, Flat
from lmexp.settings.spec import RunSpec

Weights = dict[str, Array]


@dataclass(frozen=True)
class Source:
    """A file that defines `Model` with torch alone. network.py runs it, a run keeps it, and
    `lmexp export` copies it."""

    path: str  # as errors show it
    text: str
    bundled: bool = False

    @cached_property
    def id(self) -> str:
        return digest(self.text)


@dataclass(frozen=True)
class Profile:
    """One model's tensors and cost."""

    shapes: dict[str, tuple[int, ...]]
    embedding: str | None  # the tensor that has a row for each token
    n_params: int
    step_flops: int  # 2 for each weight and token forward, and 4 backward
    bytes: int  # an estimate, in training


class Family(Protocol):
    @property
    def source(self) -> Source: ...

    def helps(self) -> dict[str, str]:
        """Its own settings, each with a line of help."""

    def defaults(self) -> Flat:
        """The defaults that are in its source rather than in conf/."""

    def spec(self, config: Config) -> RunSpec:
        """Validate the shared settings and its own."""

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        """Raises LmexpError for a model that is unfit to train."""

    def initial(self, spec: RunSpec, data: Dataset) -> Weights | None:
        """Its first weights, unless its `Model` draws them itself from the seed."""
