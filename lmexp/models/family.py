"""All that the rest of lmexp knows of a model, and the family that is a torch module in a file."""

import inspect
import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from pydantic import Field, TypeAdapter, ValidationError

from lmexp.data.dataset import Array, Dataset
from lmexp.errors import LmexpError
from lmexp.parts import isolation
from lmexp.parts.loading import PartError, blamed, execute
from lmexp.parts.source import Source
from lmexp.settings.fields import RULES, Config, Flat, Float, Int, Value, reason, validated
from lmexp.settings.spec import Options, RunSpec

Weights = dict[str, Array]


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


REQUIRED = "???"  # Hydra's mark for a value that the user has to give
_TAKEN = {*RunSpec.model_fields, *Options.model_fields, "experiment", "sweep", "hydra", "defaults"}
_TAKEN |= {
    "id",
    "status",
    "n_params",
    "flops",
    "seconds",
    "note",
    "date",
    "source",
}  # columns of `lmexp runs`


class FileSpec(RunSpec):
    source: Source = Field(repr=False)
    arguments: tuple[tuple[str, Value], ...]

    def own(self) -> Flat:
        return dict(self.arguments)


@dataclass(frozen=True)
class _Argument:
    default: Value
    help: str
    validator: TypeAdapter[Value]


@cache
def _arguments(source: Source) -> dict[str, _Argument]:
    from torch import nn

    with isolation.isolated(), blamed(source):
        model = getattr(execute(source), "Model", None)
        if not (isinstance(model, type) and issubclass(model, nn.Module)):
            raise PartError(f"{source.path} defines no model. Give it a `class Model(nn.Module)`.")
        signature = inspect.signature(model.__init__, eval_str=True)
    if "vocab" not in signature.parameters:
        raise PartError(f"{source.path}: Model's __init__ needs an argument named vocab.")
    found = {}
    for name, parameter in list(signature.parameters.items())[1:]:
        default = REQUIRED if parameter.default is parameter.empty else parameter.default
        starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name == "vocab" or starred or not isinstance(default, Value):
            continue  # a class or a tuple cannot be typed on a command line
        if name in _TAKEN:
            raise PartError(f"{source.path}: lmexp uses the name {name}. Rename that argument.")
        kind: Any = parameter.annotation
        if kind is parameter.empty:
            kind = Value if default in (None, REQUIRED) else type(default)
        kind = Int if kind is int else Float if kind is float else kind
        with blamed(source, f" for the type of {name}"):
            validator = TypeAdapter(kind | None if default is None else kind, config=RULES)
        comment = re.search(rf"^\s*{name}\b.*,\s*# *(.+)", source.text, re.MULTILINE)
        found[name] = _Argument(default, comment[1] if comment else "", validator)
    return found


@dataclass(frozen=True)
class FileFamily:
    source: Source

    def helps(self) -> dict[str, str]:
        return {name: argument.help for name, argument in _arguments(self.source).items()}

    def defaults(self) -> Flat:
        return {name: argument.default for name, argument in _arguments(self.source).items()}

    def spec(self, config: Config) -> FileSpec:
        shared, own = dict(config), {}
        for name, argument in _arguments(self.source).items():
            value = shared.pop(name, argument.default)
            if argument.default == REQUIRED and value in (None, REQUIRED):
                raise LmexpError(f"{name} has no default in {self.source.path}. Give it a value.")
            try:
                own[name] = argument.validator.validate_python(value)
            except ValidationError as error:
                raise LmexpError(
                    f"{name}={value} is not valid for {self.source.path}: {reason(error)}."
                ) from error
        return validated(FileSpec, shared | {"source": self.source, "arguments": own.items()})

    def initial(self, spec: RunSpec, data: Dataset) -> None:
        return None

    def profile(self, spec: RunSpec, vocab: int) -> Profile:
        from lmexp.models.network import examine

        return examine(self.source, tuple(spec.own().items()), vocab, spec.batch_size)
