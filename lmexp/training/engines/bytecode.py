"""Reads from a function's bytecode which names it uses."""

import dis
import types
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple


class Names(NamedTuple):
    """The names in a function's code, including those in the functions that it defines."""

    globals: list[str]
    imports: list[str]
    attributes: set[str]  # any name or string at all, since getattr takes a string


@lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    names = Names([], [], set())
    for instruction in _instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"):
            names.globals.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            names.imports.append(instruction.argval)
        if isinstance(instruction.argval, str) and instruction.opcode not in dis.haslocal:
            names.attributes.add(instruction.argval)
    return names._replace(globals=sorted(set(names.globals)))


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
