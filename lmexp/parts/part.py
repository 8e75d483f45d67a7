"""A part with its settings, which are the keyword arguments of its class or function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from pydantic import ValidationError

from lmexp.errors import LmexpError
from lmexp.parts import isolation, signature
from lmexp.parts.blame import blamed
from lmexp.parts.kinds import KINDS
from lmexp.parts.loading import execute
from lmexp.parts.schedule_free import STAND_IN_VOCAB, makes_schedule_free
from lmexp.parts.signature import REQUIRED, Argument
from lmexp.parts.source import Source
from lmexp.settings.options import Options
from lmexp.settings.spec import RunSpec
from lmexp.settings.validation import reason
from lmexp.settings.values import Config, Flat, Value

_TABLE_COLUMNS = ("id", "status", "n_params", "flops", "seconds", "note", "date", "source")
_HYDRA_KEYS = ("experiment", "sweep", "hydra", "defaults")
# The names that lmexp uses itself.
TAKEN = frozenset([*RunSpec.model_fields, *Options.model_fields, *_TABLE_COLUMNS, *_HYDRA_KEYS])


@dataclass(frozen=True)
class Part:
    """A model, optimizer, schedule or loss from a file.

    An argument has a `name` in the file and a `key` on the command line. They are the same unless
    lmexp or another part has `taken` the name, and then the key is KIND_NAME.
    """

    kind: str
    source: Source
    taken: frozenset[str] = TAKEN
    values: tuple[tuple[str, Value], ...] = ()  # each argument's name and value, in one run

    def key(self, name: str) -> str:
        return f"{self.kind}_{name}" if name in self.taken else name

    @property
    def arguments(self) -> dict[str, Argument]:
        return signature.arguments(self.kind, self.source)

    def takes(self, name: str) -> bool:
        return name in signature.parameters(self.kind, self.source)

    def helps(self) -> dict[str, str]:
        """Return the help of each of its settings, by key."""
        return {self.key(name): argument.help for name, argument in self.arguments.items()}

    def defaults(self) -> Flat:
        """Return its settings' defaults by key, and those that it gives to lmexp's, such as lr."""
        defaults: Flat = {}
        for name, parameter in signature.parameters(self.kind, self.source).items():
            is_shared = name in KINDS[self.kind].offered and name in RunSpec.model_fields
            if is_shared and type(parameter.default) in (int, float):
                defaults[name] = parameter.default
        for name, argument in self.arguments.items():
            defaults[self.key(name)] = argument.default
        if self.kind == "optimizer" and _is_schedule_free(self.source):
            defaults["schedule"] = "constant"
        return defaults

    def settings(self) -> Flat:
        """Return the values of its settings in this run, by key."""
        return {self.key(name): value for name, value in self.values}

    def bound(self, config: Config) -> "Part":
        """Return this part with the values that a run's config gives to its arguments."""
        values = [(name, self._value_in(config, name)) for name in self.arguments]
        return replace(self, values=tuple(values))

    def _value_in(self, config: Config, name: str) -> Value:
        key = self.key(name)
        argument = self.arguments[name]
        value = config.get(key, argument.default)
        if argument.default == REQUIRED and value in (None, REQUIRED):
            raise LmexpError(f"{key} has no default in {self.source.path}. Give it a value.")
        try:
            return argument.validator.validate_python(value)
        except ValidationError as error:
            problem = f"{key}={value} is not valid for {self.source.path}"
            raise LmexpError(f"{problem}: {reason(error)}.") from error

    def load(self, **offered: object) -> Callable[..., Any]:
        """Return its function, with its settings and whichever offered arguments it asks for."""
        kind = KINDS[self.kind]
        wanted = {name: offered[name] for name in kind.offered if self.takes(name)}
        isolation.seed(0)  # for what the file draws as it is imported
        function = getattr(execute(self.source), kind.defines)
        return partial(function, **dict(self.values), **wanted)


@cache
def _is_schedule_free(source: Source) -> bool:
    """Tell whether an optimizer's file makes a schedule-free one, with its default settings."""
    offered = {
        "vocab": STAND_IN_VOCAB,
        "lr": 0.01,
        "weight_decay": 0.0,
        "beta1": 0.9,
        "beta2": 0.99,
    }
    with isolation.isolated(), blamed(source):
        return makes_schedule_free(Part("optimizer", source).load(**offered))


def of(spec: RunSpec, kind: str) -> Part | None:
    """Return the run's part of this kind, or None if it uses one that is built in."""
    return next((part for part in spec.parts if part.kind == kind), None)
