"""Read a part's settings from the signature of the class or function that its file defines."""

import inspect
import re
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from lmexp.parts import isolation, model_form
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.kinds import KINDS
from lmexp.parts.loading import execute
from lmexp.parts.source import Source
from lmexp.settings.validation import RULES, Float, Int
from lmexp.settings.values import Value

REQUIRED = "???"  # Hydra's mark for a value that the user has to give
_CATCH_ALLS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Argument(NamedTuple):
    """An argument of a part that the user can set."""

    default: Value
    help: str
    validator: TypeAdapter[Value]


@cache
def parameters(kind: str, source: Source) -> dict[str, inspect.Parameter]:
    """Return the parameters that can be given by name, and refuse a file of the wrong form."""
    with isolation.isolated(), blamed(source):
        signature = inspect.signature(_function_of(kind, source), eval_str=True)
    if kind == "optimizer" and "lr" not in signature.parameters:
        raise PartError(f"{source.path}: optimizer needs an argument named lr.")
    by_name = list(signature.parameters.values())[KINDS[kind].n_positional :]
    return {parameter.name: parameter for parameter in by_name if parameter.kind not in _CATCH_ALLS}


def _function_of(kind: str, source: Source) -> Any:
    module = execute(source)
    if kind == "model":
        if faults := model_form.faults(module):
            raise PartError("\n".join([f"{source.path} cannot be trained as it is.", *faults]))
        return module.Model.__init__
    name = KINDS[kind].defines
    function = vars(module).get(name)
    if not callable(function):
        raise PartError(f"{source.path} defines no {kind}. Give it a `def {name}(...)`.")
    return function


@cache
def arguments(kind: str, source: Source) -> dict[str, Argument]:
    """Return the parameters that are the part's own settings."""
    settings = {}
    for name, parameter in parameters(kind, source).items():
        if name in KINDS[kind].offered:
            continue
        default = REQUIRED if parameter.default is parameter.empty else parameter.default
        if not isinstance(default, Value):
            continue  # a class or a tuple cannot be typed on a command line
        with blamed(source, f" for the type of {name}"):
            validator = TypeAdapter(_type_of(parameter, default), config=RULES)
        settings[name] = Argument(default, _comment_on(name, source), validator)
    return settings


def _type_of(parameter: inspect.Parameter, default: Value) -> Any:
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = Value if default in (None, REQUIRED) else type(default)
    # A part's numbers are validated as lmexp's own are.
    if annotation is int:
        annotation = Int
    elif annotation is float:
        annotation = Float
    if default is None:
        return annotation | None
    return annotation


def _comment_on(name: str, source: Source) -> str:
    """Return the comment at the end of the argument's line, which serves as its help."""
    match = re.search(rf"^\s*{name}\b.*,\s*# *(.+)", source.text, re.MULTILINE)
    return match[1] if match else ""
