"""Take a snapshot, by following everything that some objects and their code can reach.

Equal snapshots show that a model keeps no state that a stack or a checkpoint would lose;
training/snapshot.py says why.

The walk follows attributes, items, methods, closures, and the globals that functions name. It goes
by an allow-list: each kind of value that it can describe in full is listed here, and at any other
it gives up. The code of KNOWN_LIBRARIES is not followed, but their objects' attributes are.
"""

import dis
import hashlib
import inspect
import logging
import random
import re
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from lmexp.settings.spec import RunSpec
from lmexp.training.engines.bytecode import names_in
from lmexp.training.snapshot import Snapshot

# The functions of these libraries depend only on their arguments, or on torch's seed.
KNOWN_LIBRARIES = frozenset(
    """
    torch numpy einops math cmath builtins operator _operator functools _functools itertools
    collections _collections_abc abc contextlib copy dataclasses enum logging numbers re reprlib
    pybind11_builtins types typing warnings weakref
    """.split()  # noqa: SIM905
)
# These are the exceptions: they reach what the walk cannot follow, or differ from step to step.
UNKNOWN_FUNCTIONS = (
    *(globals, eval, exec, __import__, input, open),
    *(torch.initial_seed, torch.seed, torch.get_rng_state),
)
RANDOM_MODULES = ("random", "numpy.random")
SHARED_GENERATORS = (random._inst, np.random.mtrand._rand)  # behind those modules' functions

# Values that cannot change, and whose repr says all about them.
CONSTANTS = (
    *(type(None), type(Ellipsis), type(NotImplemented), bool, int, float, complex, str, bytes),
    *(range, slice, re.Pattern, np.generic, np.dtype),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo),
)
_NAMED_TUPLE_FIELD = type(vars(dis.Positions)["lineno"])
# Objects in which nothing changes that could reach a result. The MLP's module holds its RunSpec.
INERT: tuple[type, ...] = (
    *(RunSpec, logging.Logger, RemovableHandle, torch.jit.ScriptFunction, np.ufunc, type(np.sum)),
    *(types.GenericAlias, types.UnionType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, _NAMED_TUPLE_FIELD),
)
# The compiled classes whose whole state the walk can read. It can read any class in Python.
READABLE_CLASSES = (
    *(object, types.SimpleNamespace, int, float, str, partial),
    *(dict, OrderedDict, defaultdict, types.MappingProxyType, list, tuple, deque, set, frozenset),
)
# The attributes in which a torch module keeps its hooks.
_HOOK_TABLES = [name for name, value in vars(nn.Module()).items() if type(value) is OrderedDict]
_ABSENT = "<absent>"


class _Unexaminable(Exception):
    """The walk has met something that is not on its lists. The message follows its path."""


def take_snapshot(roots: Mapping[str, object], tensor_values: bool = True) -> Snapshot:
    """Describe all that the roots can reach.

    Without `tensor_values`, a layer's parameters and buffers count only by their shapes. Any other
    way to the same tensors still counts by their values.
    """
    walk = _Walk(tensor_values)
    try:
        for path, root in roots.items():
            walk.visit(path, root)
        walk.visit_module_attributes()
    except Exception as error:  # such as a tensor whose values cannot be read
        why = error if isinstance(error, _Unexaminable) else f"which raised {type(error).__name__}"
        return Snapshot({}, unexamined=f"{walk.latest_path}, {why}")
    return Snapshot(walk.values, draws_random=walk.draws_random)


class _Walk:
    """It describes each value that it meets under a path, such as "model.layers[0].bias"."""

    def __init__(self, tensor_values: bool) -> None:
        self.tensor_values = tensor_values
        self.values: dict[str, str] = {}
        self.draws_random = False
        self.latest_path = ""  # which names the culprit if the walk gives up
        # By id. Each object is kept, so that no other can get its id.
        self.visited: dict[int, tuple[str, object]] = {}
        # These are visited last, once it is known which of their attributes the code names.
        self.python_modules: list[tuple[str, types.ModuleType]] = []
        self.names: set[str] = set()  # each attribute name and string in the code so far

    def visit(self, path: str, value: Any) -> None:
        self.latest_path = path
        if type(value) in CONSTANTS or isinstance(value, np.generic | np.dtype):
            self._note(path, repr(value))
        elif isinstance(value, INERT):
            self._note(path, type(value).__name__)
        elif id(value) in self.visited:
            first_path, _ = self.visited[id(value)]
            self._note(path, f"the same as {first_path}")
        else:
            if type(value) is not tuple:  # it makes no difference whether a tuple is shared
                self.visited[id(value)] = (path, value)
            self._visit_new(path, value)

    def _note(self, path: str, description: str) -> None:
        # Two things can have one path, as when two files have a global of the same name.
        self.values[path] = self.values.get(path, "") + description + ";"

    def _visit_new(self, path: str, value: Any) -> None:
        if _is_shared_randomness(value):
            self.draws_random = True
        elif isinstance(value, types.ModuleType):
            self.python_modules.append((path, value))
        elif isinstance(value, type):
            self._visit_class(value, with_constructor=True)
            self._note(path, value.__qualname__)
        elif isinstance(value, types.FunctionType | types.BuiltinFunctionType):
            self._visit_function(path, value)
        elif isinstance(value, types.MethodType):
            self.visit(f"{path}.__self__", value.__self__)
            self.visit(f"{path}.__func__", value.__func__)
        elif isinstance(value, staticmethod | classmethod):
            self.visit(path, value.__func__)
        elif isinstance(value, property):
            self.visit(path, (value.fget, value.fset))
        elif isinstance(value, cached_property):
            self.visit(path, value.func)
        elif isinstance(value, weakref.ref):
            self.visit(path, value())
        elif isinstance(value, Tensor):
            self._note(path, _hash_of_tensor(value))
            self._visit_all(f"{path}.", _tensor_attributes(value))
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            self._note(path, f"{value.dtype} {_hash_of_array(value)}")
        else:
            self._visit_instance(path, value)

    def _visit_all(self, prefix: str, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            self.visit(prefix + name, value)

    def _visit_instance(self, path: str, value: Any) -> None:
        if not _is_readable(type(value)):
            raise _Unexaminable(f"a {type(value).__name__}")
        self._note(path, type(value).__qualname__)
        self._visit_class(type(value), with_constructor=False)
        if isinstance(value, dict | types.MappingProxyType):
            self._visit_mapping(path, value)
        elif isinstance(value, list | tuple | deque):
            for i, item in enumerate(value):
                self.visit(f"{path}[{i}]", item)
        elif isinstance(value, set | frozenset):
            self.visit(path, tuple(sorted(value, key=repr)))
        elif isinstance(value, int | float | str):  # such as a member of an IntEnum
            self._note(path, repr(value))
        self._visit_all(f"{path}.", self._attributes(value))

    def _visit_mapping(self, path: str, mapping: Mapping[Any, Any]) -> None:
        keys = list(mapping)
        if "params" in mapping:  # torch reorders an optimizer's group as it loads one
            keys.sort(key=str)
        for i, key in enumerate(keys):
            self.visit(f"key {i} of {path}", key)
            name = repr(key) if isinstance(key, str | int) else f"key {i}"
            self.visit(f"{path}[{name}]", mapping[key])

    def _attributes(self, value: object) -> dict[str, Any]:
        attributes = dict(getattr(value, "__dict__", {}))
        kind: type = type(value)
        for name in _slot_names(kind):
            attributes[name] = getattr(value, name, _ABSENT)
        if isinstance(value, nn.Module):
            return _layer_attributes(value, attributes, self.tensor_values)
        if isinstance(value, torch.optim.Optimizer):  # torch adds this key as it loads a state
            attributes["defaults"] = {"differentiable": False} | value.defaults
        return attributes

    def _visit_class(self, kind: type, with_constructor: bool) -> None:
        """Visit a class's methods and attributes.

        The constructor has already run, and often draws random numbers. It counts only if the code
        names the class itself, and so could call it again.
        """
        for base in kind.__mro__:
            if _is_known(base.__module__):
                continue
            if not _is_readable(base):
                raise _Unexaminable(f"the compiled class {base.__name__}")
            for name, value in vars(base).items():
                if name == "__init__" and not with_constructor:
                    continue
                is_bookkeeping = name.startswith("__") or name == "_abc_impl"
                if is_bookkeeping and not isinstance(value, types.FunctionType):
                    continue
                self.visit(f"{base.__name__}.{name}", value)

    def _visit_function(self, path: str, function: Any) -> None:
        if function in UNKNOWN_FUNCTIONS:
            raise _Unexaminable(f"the function {function.__name__}")
        self._note(path, function.__qualname__)
        if isinstance(function, types.BuiltinFunctionType):
            self._visit_compiled_function(path, function)
            return
        # A library's function may be a decorator, with the user's own in its closure.
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            if name == "__class__":  # every method that calls super() has it
                continue
            self.visit(f"{name} in {function.__name__}", _content_of_cell(cell))
        if _is_known(function.__globals__.get("__name__")):
            return
        self.visit(f"{path}.__defaults__", (function.__defaults__, function.__kwdefaults__))
        self._visit_all(f"{path}.", vars(function))
        self._visit_code(function)

    def _visit_compiled_function(self, path: str, function: types.BuiltinFunctionType) -> None:
        owner = function.__self__
        if function.__module__ is None and owner is not None:  # a method, such as seen.append
            self.visit(f"{path}.__self__", owner)
        elif not _is_known(function.__module__):
            raise _Unexaminable(f"a function of {function.__module__}")

    def _visit_code(self, function: types.FunctionType) -> None:
        used = names_in(function.__code__)
        self.names |= used.attributes
        for name in used.globals:
            if name in function.__globals__:
                self.visit(name, function.__globals__[name])
            else:
                self.visit(name, function.__builtins__.get(name, _ABSENT))
        for name in used.imports:
            self.latest_path = name
            if not _is_known(name) and name not in RANDOM_MODULES:
                raise _Unexaminable(f"which {function.__name__} imports")
            self.visit(name, sys.modules.get(name))

    def visit_module_attributes(self) -> None:
        """Visit each attribute of a Python module that any of the code names, until none is new."""
        done: set[tuple[int, str]] = set()
        while True:
            waiting = []
            for path, module in self.python_modules:
                for name in self._named_attributes(module):
                    if (id(module), name) not in done:
                        done.add((id(module), name))
                        waiting.append((f"{path}.{name}", vars(module)[name]))
            if not waiting:
                return
            for path, value in waiting:
                self.visit(path, value)

    def _named_attributes(self, module: types.ModuleType) -> list[str]:
        scope = vars(module)
        names = sorted(name for name in self.names if name in scope and not name.startswith("__"))
        if _is_known(module.__name__):  # a user may have put a number or a function there
            kinds = (int, float, types.ModuleType, types.FunctionType)
            return [name for name in names if isinstance(scope[name], kinds)]
        if self.names & {"getattr", "setattr", "vars"}:  # the code may compute any name
            return [name for name in scope if not name.startswith("__")]
        return names


def _is_known(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in KNOWN_LIBRARIES


def _is_shared_randomness(value: object) -> bool:
    """Tell whether this is a module or a function that draws from Python's or NumPy's generator."""
    if isinstance(value, types.ModuleType):
        return value.__name__ in RANDOM_MODULES
    if not inspect.isroutine(value):
        return False
    owner = getattr(value, "__self__", None)
    return any(owner is generator for generator in SHARED_GENERATORS)


def _is_readable(kind: type) -> bool:
    """Tell whether all of an instance's state is in its attributes and items."""
    return all(base in READABLE_CLASSES or not _is_compiled(base) for base in kind.__mro__)


@lru_cache(maxsize=1024)
def _is_compiled(kind: type) -> bool:
    """Say whether the class is written in C, which shows in the types of its methods."""
    for value in vars(kind).values():
        is_method = isinstance(value, types.WrapperDescriptorType | types.MethodDescriptorType)
        if is_method and value.__objclass__ is kind:
            return True
        if isinstance(value, types.BuiltinFunctionType) and value.__self__ is kind:
            return True
    return False


@lru_cache(maxsize=1024)
def _slot_names(kind: type) -> list[str]:
    names = []
    for base in kind.__mro__:
        for name, value in vars(base).items():
            if isinstance(value, types.MemberDescriptorType) and not name.startswith("__"):
                names.append(name)
    return names


def _content_of_cell(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has not been assigned yet
        return _ABSENT


def _layer_attributes(
    layer: nn.Module, attributes: dict[str, Any], tensor_values: bool
) -> dict[str, Any]:
    """Return a layer's attributes without what differs between copies that behave the same."""
    for name in _HOOK_TABLES:
        hooks = attributes.pop(name, None)
        if hooks:  # their keys are numbers that count up through the whole process
            attributes[name] = list(hooks.values())
    if isinstance(layer, nn.RNNBase):  # it makes these from its parameters whenever they are stale
        del attributes["_flat_weights"]
        del attributes["_flat_weight_refs"]
    tensors = attributes.pop("_parameters") | attributes.pop("_buffers")
    for name, tensor in tensors.items():
        if tensor_values or tensor is None:
            attributes[name] = tensor
        else:
            attributes[name] = (str(tensor.shape), _tensor_attributes(tensor))
    return attributes | attributes.pop("_modules")


def _tensor_attributes(tensor: Tensor) -> dict[str, object]:
    attributes = vars(tensor) | {"requires_grad": tensor.requires_grad}
    hooks = {**(tensor._backward_hooks or {}), **(tensor._post_accumulate_grad_hooks or {})}
    if hooks:
        attributes["hooks"] = list(hooks.values())
    return attributes


def _hash_of_tensor(tensor: Tensor) -> str:
    flat = tensor.detach().to_dense().cpu().contiguous().view(-1)
    as_bytes = flat.view(torch.uint8).numpy()  # NumPy lacks some of torch's types
    return f"{tensor.dtype} {list(tensor.shape)} {_hash_of_array(as_bytes)}"


def _hash_of_array(array: np.ndarray[Any, Any]) -> str:
    digest = hashlib.blake2b(array.tobytes(), digest_size=8).hexdigest()
    return f"{array.shape} {digest}"
