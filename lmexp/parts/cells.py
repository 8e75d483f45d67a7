"""Parts from a notebook."""

import ast
import dis
import inspect
import linecache
from collections.abc import Iterator
from contextlib import suppress
from textwrap import dedent
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lmexp.errors import LmexpError
from lmexp.parts.finding import built_in
from lmexp.parts.kinds import KINDS
from lmexp.parts.loading import gather
from lmexp.parts.part import Part
from lmexp.parts.source import Source


def _definition(thing: Any) -> tuple[str, dict[str, Any]]:
    """Its text, and the names that it can see. `inspect` finds no class in a cell."""
    members = vars(thing).values() if isinstance(thing, type) else [thing]
    functions = [f for f in map(inspect.unwrap, members) if isinstance(f, FunctionType)]
    scope = dict(functions[0].__globals__) if functions else {}
    for function in functions:
        scope |= inspect.getclosurevars(function).nonlocals
    for code in (function.__code__ for function in functions):
        text = "".join(linecache.getlines(code.co_filename))
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == thing.__name__:
                first = min(part.lineno for part in [node, *node.decorator_list])
                if first <= code.co_firstlineno <= (node.end_lineno or 0):
                    return dedent("\n".join(text.split("\n")[first - 1 : node.end_lineno])), scope
    raise LmexpError(
        f"The text of {thing.__name__} cannot be found. Define it with `def`, or in a file."
    )


def _globals(code: CodeType) -> Iterator[str]:
    loads = (op for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    yield from (op.argval for op in loads)
    for inner in code.co_consts:
        yield from _globals(inner) if isinstance(inner, CodeType) else ()


def _statements(name: str, value: Any, home: str, seen: set[str]) -> Iterator[str]:
    """Those that give `name` this value, after those that they need."""
    seen.add(name)
    own = getattr(value, "__name__", None)
    if isinstance(value, ModuleType):
        yield f"import {own}" + f" as {name}" * (own != name)
    elif inspect.isroutine(value) or isinstance(value, type):
        if value.__module__ not in (home, "__main__"):
            yield f"from {value.__module__} import {own} as {name}"
            return
        text, scope = _definition(value)
        seen.add(value.__name__)
        for used in _globals(compile(text, name, "exec", dont_inherit=True)):
            if used in scope and used not in seen and not used.startswith("__"):
                yield from _statements(used, scope[used], home, seen)
        yield f"\n{text}\n" + f"\n{name} = {own}" * (own != name)
    else:
        with suppress(ValueError, SyntaxError):
            if type(copy := ast.literal_eval(repr(value))) is type(value) and copy == value:
                yield f"{name} = {value!r}"
                return
        raise LmexpError(
            f"{name}, a {type(value).__name__} from another cell, cannot be kept with a run. "
            "Build it inside the class or function, or make it plain numbers or text."
        )


def part_of(kind: str, thing: Any) -> Part:
    if thing.__name__ in built_in(kind):
        raise LmexpError(f"{kind}={thing.__name__} is lmexp's own. Give yours another name.")
    lines = _statements(KINDS[kind].defines, thing, thing.__module__, set())
    text = "\n".join(lines) + "\n"
    return Part(kind, gather(Source(f"{KINDS[kind].folder}/{thing.__name__}.py", text)))
