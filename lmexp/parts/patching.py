"""Refuse a part that replaces a piece of torch, which all the runs of a process share.

Another model's runs would train with the replacement, and be stored under ids that do not cover it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from lmexp.parts.blame import PartError
from lmexp.parts.source import Source

_ABSENT = object()
# The modules of torch that wrap its own functions.
_PATCHING_ITSELF = ("torch._", "torch.optim.optimizer", "torch.fx", "torch.jit")


@contextmanager
def torch_unpatched(source: Source) -> Iterator[None]:
    """Undo whatever the part's code in this block replaces in torch, and raise PartError for it."""
    before = {owner: dict(vars(owner)) for owner in _owners()}
    try:
        yield
    finally:
        replaced = []
        for owner, members in before.items():
            replaced += _restore(owner, members)
    if replaced:
        raise PartError(
            f"{source.path} replaces torch's {replaced[0]}, which would change the runs of other "
            "models too. Write a subclass or a function of your own, and use that."
        )


def _owners() -> list[Any]:
    """Return the modules and classes of torch that a model or an optimizer calls."""
    import torch
    from torch import nn, optim

    owners = [torch, torch.Tensor, nn, nn.functional, nn.init, nn.utils, optim]
    for member in [*vars(nn).values(), *vars(optim).values()]:
        if isinstance(member, type):
            owners += [base for base in member.__mro__ if base is not object]
    return owners


def _restore(owner: Any, members: dict[str, Any]) -> list[str]:
    """Put back the members that a part has replaced, and return their names."""
    names = []
    for name, new in list(vars(owner).items()):
        old = members.get(name, _ABSENT)
        if new is old or not _is_a_parts_doing(owner, name, old, new):
            continue
        if old is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, old)
        names.append(f"{owner.__name__}.{name}")
    return names


def _is_a_parts_doing(owner: Any, name: str, old: Any, new: Any) -> bool:
    """Say whether a part has made this change. torch also adds members, and wraps its functions."""
    if name == "Storage":  # torch.set_default_dtype sets it, and isolation sets it back
        return False
    is_inherited = any(name in vars(base) for base in getattr(owner, "__mro__", ())[1:])
    if not callable(old) and not is_inherited:
        return False
    if not isinstance(new, FunctionType):
        return True
    defined_in = str(new.__globals__.get("__name__"))
    return not defined_in.startswith(_PATCHING_ITSELF)
