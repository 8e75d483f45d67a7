"""Make a part from a class or function of a notebook, by writing it out as a file.

The file also holds all that the definition uses from other cells, as it is at this moment.
"""

import ast
import dataclasses
import dis
import inspect
import linecache
import math
import sys
import typing
from argparse import Namespace
from collections.abc import Iterable, Iterator
from textwrap import dedent, indent
from types import CodeType, FunctionType, ModuleType, SimpleNamespace, UnionType
from typing import Any, NamedTuple

from lmexp.errors import LmexpError
from lmexp.parts import isolation
from lmexp.parts.finding import built_in
from lmexp.parts.kinds import KINDS
from lmexp.parts.likeness import PLAIN_TYPES, differences
from lmexp.parts.loading import execute, gather
from lmexp.parts.part import Part
from lmexp.parts.source import Source


def part_of(kind: str, definition: Any) -> Part:
    """Return the part that this class or function defines."""
    name = definition.__name__
    if name in built_in(kind):
        raise LmexpError(f"{kind}={name} is lmexp's own. Give yours another name.")
    writer = _FileWriter(notebook=definition.__module__)
    writer.define(KINDS[kind].defines, definition)
    text = "\n".join(writer.statements) + "\n"
    source = gather(Source(f"{KINDS[kind].folder}/{name}.py", text))
    _refuse_changed_definitions(writer.copied, source)
    return Part(kind, source)


def _refuse_changed_definitions(copied: dict[str, Any], source: Source) -> None:
    """Refuse a class or function that is no longer what the text of its cell would make."""
    with isolation.isolated():
        module = execute(source)
    for name, live in copied.items():
        if changed := differences(name, live, getattr(module, name)):
            raise LmexpError(
                f"{changed[0]} is not what the text of {name} gives now, and a run keeps only that "
                "text. Make the change inside the definition, and run its cell again."
            )


class _Definition(NamedTuple):
    text: str
    scope: dict[str, Any]  # the names that it can see


class _Export(NamedTuple):
    module: str
    name: str


class _CannotWrite(Exception):
    """No statement is known that would build this value again."""


class _FileWriter:
    """It collects the statements that give names their values, each after those that it needs."""

    def __init__(self, notebook: str) -> None:
        self.statements: list[str] = []
        self.copied: dict[str, Any] = {}  # the classes and functions that are written by their text
        self._notebook_modules = (notebook, "__main__")
        self._values: dict[str, Any] = {}

    def define(self, name: str, value: Any) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise LmexpError(
                    f"Two different things named {name} are in use. Rename one, or if its cell "
                    "was run again, run the cells that use it again too."
                )
            return
        self._values[name] = value
        try:
            self.statements.append(self._statement(name, value))
        except _CannotWrite:
            raise LmexpError(
                f"{name}, a {type(value).__name__} from another cell, cannot be kept with a run. "
                "Build it inside the class or function, or make it plain numbers or text."
            ) from None

    def _statement(self, name: str, value: Any) -> str:
        if isinstance(value, ModuleType):
            if value.__name__ == name:
                return f"import {name}"
            return f"import {value.__name__} as {name}"
        if self._is_defined_in_a_cell(value):
            if value.__name__ == name:
                return f"\n{self._definition(value)}\n"
        elif export := _export_of(value):
            return f"from {export.module} import {export.name} as {name}"
        return f"{name} = {self._expression(value)}"

    def _is_defined_in_a_cell(self, value: Any) -> bool:
        is_definition = isinstance(value, type) or inspect.isfunction(inspect.unwrap(value))
        return is_definition and value.__module__ in self._notebook_modules

    def _definition(self, value: Any) -> str:
        """Return the text of a class or function, after defining the names that it uses."""
        definition = _find_definition(value)
        if definition is None:
            return self._class_without_methods(value)
        self.copied[value.__name__] = value
        code = compile(definition.text, value.__name__, "exec", dont_inherit=True)
        for name in _global_names(code):
            if name in definition.scope and not name.startswith("__"):
                self.define(name, definition.scope[name])
        if isinstance(value, type):
            return "\n".join([definition.text, *_later_assignments(value, definition.text)])
        return definition.text

    def _class_without_methods(self, value: Any) -> str:
        """Write a class such as a config from its attributes. No code leads back to its cell."""
        if type(value) is not type:
            raise LmexpError(
                f"The text of {value.__name__} cannot be found. Define it with `def`, or in a file."
            )
        attributes = {name: item for name, item in vars(value).items() if not name.startswith("__")}
        decorator = ""
        body = []
        if "__dataclass_fields__" in vars(value):
            frozen = vars(value)["__dataclass_params__"].frozen
            decorator = f"@{self._expression(dataclasses.dataclass)}(frozen={frozen})\n"
            for field in dataclasses.fields(value):
                attributes.pop(field.name, None)
                body.append(self._field(field))
        for name, item in attributes.items():
            body.append(f"{name} = {self._expression(item)}")
        heading = f"class {value.__name__}({self._joined(value.__bases__)}):"
        statements = indent("\n".join(body) or "pass", "    ")
        text = f"{decorator}{heading}\n{statements}"
        return "\n".join([text, *_later_assignments(value, text)])

    def _field(self, field: dataclasses.Field[Any]) -> str:
        options = {}
        for option in ("default", "default_factory", "init", "kw_only"):
            if getattr(field, option) is not dataclasses.MISSING:
                options[option] = getattr(field, option)
        declaration = self._call(dataclasses.field, options)
        return f"{field.name}: {self._expression(field.type)} = {declaration}"

    def _expression(self, value: Any) -> str:
        """Return an expression that builds the value, after defining the names that it uses."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if kind in PLAIN_TYPES:
            return repr(value)
        if kind in (list, tuple, set, dict):
            return self._container(value)
        if value is Ellipsis:
            return "..."
        if self._is_defined_in_a_cell(value):
            self.define(value.__name__, value)
            return str(value.__name__)
        if export := _export_of(value):
            self.statements.append(f"import {export.module}")
            return f"{export.module}.{export.name}"
        if origin := typing.get_origin(value):  # an annotation, such as Optional[int]
            generic = typing.Union if origin is UnionType else origin
            return f"{self._expression(generic)}[{self._joined(typing.get_args(value))}]"
        if kind in (SimpleNamespace, Namespace):
            return self._call(kind, vars(value))
        if dataclasses.is_dataclass(kind):
            return self._call(kind, _dataclass_arguments(value))
        raise _CannotWrite

    def _container(self, value: Any) -> str:
        if isinstance(value, dict):
            pairs = [f"{self._expression(k)}: {self._expression(v)}" for k, v in value.items()]
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, set):  # its order differs from one process to the next
            return f"set([{self._joined(sorted(value, key=repr))}])"
        if isinstance(value, list):
            return f"[{self._joined(value)}]"
        return f"({self._joined(value)},)" if value else "()"

    def _joined(self, values: Iterable[Any]) -> str:
        return ", ".join(self._expression(value) for value in values)

    def _call(self, function: Any, arguments: dict[str, Any]) -> str:
        pairs = [f"{name}={self._expression(value)}" for name, value in arguments.items()]
        return f"{self._expression(function)}({', '.join(pairs)})"


def _export_of(value: Any) -> _Export | None:
    """Find a module from which this very object can be imported."""
    if type(value) in PLAIN_TYPES:
        return None
    is_definition = isinstance(value, type) or inspect.isroutine(value)
    instance = getattr(value, "__self__", value)  # random.random is a method of a hidden instance
    for module in (getattr(value, "__module__", None), type(instance).__module__, "types"):
        if module not in sys.modules or module == "__main__":
            continue
        # Any other object, such as a config in one of the user's files, may have been changed.
        if not is_definition and module not in ("typing", "torch"):
            continue
        for name, member in vars(sys.modules[module]).items():
            if member is value:
                return _Export(module, name)
    return None


def _dataclass_arguments(instance: Any) -> dict[str, Any]:
    """Return the arguments that build this instance again, if that is known to work."""
    fields = dataclasses.fields(instance)
    arguments = {field.name: getattr(instance, field.name) for field in fields if field.init}
    try:
        copy = type(instance)(**arguments)
    except Exception:
        raise _CannotWrite from None
    # `__post_init__` may change a value a second time, and a cell may have added attributes.
    if repr(copy.__getstate__()) != repr(instance.__getstate__()):
        raise _CannotWrite
    return arguments


def _find_definition(value: Any) -> _Definition | None:
    """Find the text by way of its functions' code, because `inspect` finds no class in a cell."""
    functions = _functions_of(value)
    closures: dict[str, Any] = {}
    for function in functions:
        closures |= inspect.getclosurevars(function).nonlocals
    for function in functions:
        if text := _text_around(function.__code__, value.__name__):
            return _Definition(text, function.__globals__ | closures)
    return None


def _functions_of(value: Any) -> list[FunctionType]:
    members = vars(value).values() if isinstance(value, type) else [value]
    functions = []
    for member in members:
        function = member.fget if isinstance(member, property) else inspect.unwrap(member)
        if isinstance(function, FunctionType):
            functions.append(function)
    return functions


def _text_around(code: CodeType, name: str) -> str | None:
    """Return the text of the class or function with this name that holds the code."""
    lines = linecache.getlines(code.co_filename)
    for node in ast.walk(ast.parse("".join(lines))):
        if not isinstance(node, ast.ClassDef | ast.FunctionDef) or node.name != name:
            continue
        first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        last = node.end_lineno or first
        if first <= code.co_firstlineno <= last:
            return dedent("".join(lines[first - 1 : last])).removesuffix("\n")
    return None


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _later_assignments(cls: type, text: str) -> Iterator[str]:
    """Repeat each plain attribute that the text does not spell out. A cell may have changed it."""
    (node,) = ast.parse(text).body
    assert isinstance(node, ast.ClassDef)
    spelt_out = {ast.unparse(statement) for statement in node.body}
    for name, value in vars(cls).items():
        if name.startswith("_") or type(value) not in PLAIN_TYPES:
            continue
        literal = ast.unparse(ast.Constant(value))  # unlike repr, it can also write infinity
        if f"{name} = {literal}" not in spelt_out:
            yield f"{cls.__name__}.{name} = {literal}"
