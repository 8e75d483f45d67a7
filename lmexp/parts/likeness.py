"""Compare what the running Python holds with what a run will build again from its text.

A notebook can change a class or a module after it was defined. A run would know nothing of that,
and would silently train something else.
"""

import inspect
from argparse import Namespace
from collections.abc import Iterator
from pathlib import PurePath
from types import FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

PLAIN_TYPES = (NoneType, bool, int, float, complex, str, bytes)
_ABSENT = object()


def differences(path: str, live: Any, rebuilt: Any) -> list[str]:
    """Return the path of each thing in the live value that is otherwise in the rebuilt one."""
    return list(_Comparison().of(path, live, rebuilt))


class _Comparison:
    def __init__(self) -> None:
        self._compared: set[tuple[int, int]] = set()  # by id, since values may form a circle
        self._kept: list[object] = []  # so that no other value can get one of those ids

    def of(self, path: str, live: Any, rebuilt: Any) -> Iterator[str]:
        if live is rebuilt:
            return
        if _label(live) != _label(rebuilt) or not _has_the_same_code(live, rebuilt):
            yield path
            return
        if (id(live), id(rebuilt)) in self._compared:
            return
        self._compared.add((id(live), id(rebuilt)))
        self._kept += [live, rebuilt]

        # An object of a library's class, such as a logger, keeps things that no user has set.
        is_the_users = type(live) is not type(rebuilt)
        live_members = _members(live, is_the_users)
        rebuilt_members = _members(rebuilt, is_the_users)
        for name in live_members | rebuilt_members:
            live_member = live_members.get(name, _ABSENT)
            rebuilt_member = rebuilt_members.get(name, _ABSENT)
            yield from self.of(path + name, live_member, rebuilt_member)


def _label(value: Any) -> object:
    """Describe a value apart from its members."""
    import torch

    if isinstance(value, torch.Tensor | np.ndarray):
        return repr(value.tolist())
    if isinstance(value, (*PLAIN_TYPES, np.generic, PurePath, range, torch.dtype)):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, type) or inspect.isroutine(value):
        return getattr(value, "__name__", None)
    return type(value).__name__


def _has_the_same_code(live: Any, rebuilt: Any) -> bool:
    """Tell functions by where they were defined. A live one may have been inside another."""
    if not isinstance(live, FunctionType) or not isinstance(rebuilt, FunctionType):
        return True
    return live.__code__.co_qualname.endswith(rebuilt.__code__.co_qualname)


def _members(value: Any, is_the_users: bool) -> dict[str, Any]:
    """Return what the value holds, each by the text that follows the value's name in a path."""
    if isinstance(value, dict):
        return {f"[{_label(key)}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{i}]": item for i, item in enumerate(value)}
    if isinstance(value, FunctionType):
        return _attributes(value) | _defaults(value)
    if isinstance(value, staticmethod | classmethod):
        return {"": value.__func__}
    if isinstance(value, property):
        return {"": value.fget}
    if is_the_users or isinstance(value, type | ModuleType | Namespace | SimpleNamespace):
        return _attributes(value)
    return {}


def _attributes(value: Any) -> dict[str, Any]:
    attributes = {}
    for name, member in getattr(value, "__dict__", {}).items():
        is_bookkeeping = name.startswith("__") and not isinstance(member, FunctionType)
        if not is_bookkeeping and not isinstance(member, ModuleType):
            attributes[f".{name}"] = member
    return attributes


def _defaults(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {f"({name}=...)": parameter.default for name, parameter in parameters.items()}
