"""A model, optimizer, schedule or loss in a file or a cell. Its keyword arguments are its
settings."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from lmexp.errors import LmexpError
from lmexp.parts import isolation
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.kinds import KINDS
from lmexp.parts.loading import execute
from lmexp.parts.source import Source
from lmexp.settings.options import Options
from lmexp.settings.spec import RunSpec
from lmexp.settings.validation import RULES, Float, Int, reason
from lmexp.settings.values import Config, Flat, Value
from lmexp.terminal import say_once

REQUIRED = "???"  # Hydra's mark for a value that the user has to give
_OTHERS = "id status n_params flops seconds note date source experiment sweep hydra defaults"
TAKEN = frozenset([*RunSpec.model_fields, *Options.model_fields, *_OTHERS.split()])


class Argument(NamedTuple):
    default: Value
    help: str
    validator: TypeAdapter[Value]


def _model_faults(names: dict[str, Any]) -> Iterator[str]:
    """All at once: someone else's model usually has several."""
    from torch import nn

    classes = {k: v for k, v in names.items() if isinstance(v, type) and issubclass(v, nn.Module)}
    own = [name for name, value in classes.items() if value.__module__ == names["__name__"]]
    name = "Model" if "Model" in classes else next(reversed(own), None)
    if name != "Model":
        yield "It defines no model. Give it a `class Model(nn.Module)`."
    if not name:
        return
    taken = inspect.signature(classes[name]).parameters
    if "vocab" not in taken:
        yield f"{name}'s __init__ needs an argument named vocab, and its settings as others."
    if name != "Model" or "vocab" not in taken:
        if "block_size" not in taken and not hasattr(classes[name], "sequence"):
            yield f"{name} needs a block_size setting, or `sequence = True`, or both."
        config = next((key for key in names if key.endswith("Config")), "Config")
        wrapper = Path(__file__).with_name("wrapper.txt").read_text().strip()
        yield wrapper.format(name if name != "Model" else "YourRenamedClass", config)
    for method, kind in {"loss": "loss", "configure_optimizers": "optimizer"}.items():
        if hasattr(classes[name], method):
            place = f"{KINDS[kind].folder}/NAME.py"
            say_once(f"Warning: {name}.{method} is not used. It goes in {place}.")


@cache
def _parameters(kind: str, source: Source) -> list[inspect.Parameter]:
    _, defines, leading, _ = KINDS[kind]
    with isolation.isolated(), blamed(source):
        names = vars(execute(source))
        if kind == "model" and (faults := [*_model_faults(names)]):
            raise PartError("\n".join([f"{source.path} cannot be trained as it is.", *faults]))
        if not callable(found := names.get(defines)):
            raise PartError(f"{source.path} defines no {kind}. Give it a `def {defines}(...)`.")
        signature = inspect.signature(found.__init__ if kind == "model" else found, eval_str=True)
    if kind == "optimizer" and "lr" not in signature.parameters:
        raise PartError(f"{source.path}: optimizer needs an argument named lr.")
    named = [*signature.parameters.values()][leading:]
    return [p for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


@cache
def _arguments(kind: str, source: Source) -> dict[str, Argument]:
    found = {}
    for parameter in _parameters(kind, source):
        name, form = parameter.name, parameter.annotation
        default = REQUIRED if parameter.default is parameter.empty else parameter.default
        if name in KINDS[kind].given or not isinstance(default, Value):
            continue  # a class or a tuple cannot be typed on a command line
        if form is parameter.empty:
            form = Value if default in (None, REQUIRED) else type(default)
        form = Int if form is int else Float if form is float else form
        with blamed(source, f" for the type of {name}"):
            validator = TypeAdapter(form | None if default is None else form, config=RULES)
        comment = re.search(rf"^\s*{name}\b.*,\s*# *(.+)", source.text, re.MULTILINE)
        found[name] = Argument(default, comment[1] if comment else "", validator)
    return found


@dataclass(frozen=True)
class Part:
    """An argument whose name is `taken`, by lmexp or by another part, is the setting KIND_NAME."""

    kind: str
    source: Source
    taken: frozenset[str] = TAKEN
    values: tuple[tuple[str, Value], ...] = ()  # of its arguments, in one run

    def key(self, name: str) -> str:
        return f"{self.kind}_{name}" if name in self.taken else name

    @property
    def arguments(self) -> dict[str, Argument]:
        return _arguments(self.kind, self.source)

    def helps(self) -> dict[str, str]:
        return {self.key(name): argument.help for name, argument in self.arguments.items()}

    def defaults(self) -> Flat:
        """With those that it gives to lmexp's own settings, such as lr."""
        numbers = [
            p for p in _parameters(self.kind, self.source) if type(p.default) in (int, float)
        ]
        shared = {p.name: p.default for p in numbers if p.name in KINDS[self.kind].given}
        own = {self.key(name): argument.default for name, argument in self.arguments.items()}
        return {key: value for key, value in shared.items() if key in RunSpec.model_fields} | own

    def settings(self) -> Flat:
        return {self.key(name): value for name, value in self.values}

    def takes(self, name: str) -> bool:
        return any(parameter.name == name for parameter in _parameters(self.kind, self.source))

    def bound(self, config: Config) -> "Part":
        values, path = [], self.source.path
        for name, argument in self.arguments.items():
            value = config.get(key := self.key(name), argument.default)
            if argument.default == REQUIRED and value in (None, REQUIRED):
                raise LmexpError(f"{key} has no default in {path}. Give it a value.")
            try:
                values.append((name, argument.validator.validate_python(value)))
            except ValidationError as error:
                why = reason(error)
                raise LmexpError(f"{key}={value} is not valid for {path}: {why}.") from error
        return Part(self.kind, self.source, self.taken, tuple(values))

    def load(self, **offered: object) -> Callable[..., Any]:
        """Its function, with its settings and whatever it takes of those offered."""
        given = {name: offered[name] for name in KINDS[self.kind].given if self.takes(name)}
        isolation.seed(0)
        function = getattr(execute(self.source), KINDS[self.kind].defines)
        return partial(function, **dict(self.values), **given)


def of(spec: RunSpec, kind: str) -> Part | None:
    """None for one that is built in."""
    return next((part for part in spec.parts if part.kind == kind), None)
