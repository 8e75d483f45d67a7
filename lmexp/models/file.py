"""A family that is one file with a torch module. Its keyword arguments are its settings."""

import inspect
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError

from lmexp.data.dataset import Dataset
from lmexp.errors import LmexpError
from lmexp.models.family import Profile, Source
from lmexp.models.loading import ModelError, blamed, model_class
from lmexp.settings.fields import RULES, Config, Flat, Float, Int, Value, reason, validated
from lmexp.settings.options import Options
from lmexp.settings.spec import RunSpec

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
    with blamed(source):
        signature = inspect.signature(model_class(source).__init__, eval_str=True)
    if "vocab" not in signature.parameters:
        raise ModelError(f"{source.path}: Model's __init__ needs an argument named vocab.")
    found = {}
    for name, parameter in list(signature.parameters.items())[1:]:
        default = REQUIRED if parameter.default is parameter.empty else parameter.default
        starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name == "vocab" or starred or not isinstance(default, Value):
            continue  # a class or a tuple cannot be typed on a command line
        if name in _TAKEN:
            raise ModelError(f"{source.path}: lmexp uses the name {name}. Rename that argument.")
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
        from lmexp.models.checks import examine

        return examine(self.source, tuple(spec.own().items()), vocab, spec.batch_size)
