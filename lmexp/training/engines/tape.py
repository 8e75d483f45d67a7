"""Record the kernels that a function calls, and call them again on the same memory. That leaves
out Python, autograd, vmap, views and allocation, which are most of a small model's step."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_QUICKER = {aten.tanh.default: np.tanh, aten.sqrt.default: np.sqrt}  # up to six times


@cache
def _writing(op: Any) -> tuple[Any, list[str]]:
    """The form of this operation that writes into given tensors, and its names for them."""
    wanted = [(a.name, a.type) for a in op._schema.arguments]
    for other in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        outs = [a.name for a in other._schema.arguments if a.is_out]
        if outs and [(a.name, a.type) for a in other._schema.arguments[: -len(outs)]] == wanted:
            return other._op, outs
    return None, []


def _copying(call: Callable[[], Any], results: tuple[Any, ...]) -> None:
    found = call()
    for result, new in zip(results, found if isinstance(found, tuple) else [found], strict=True):
        if result is not None:
            result.copy_(new)


class Tape(TorchDispatchMode):
    """Of one function on tensors of one shape. Unless it is `lasting`, it may be released."""

    def __init__(self, function: Callable[..., Any], lasting: bool) -> None:
        super().__init__()
        self.function, self.lasting = function, lasting
        self.calls: list[Callable[[], object]] = []
        self.memory: list[tuple[torch.UntypedStorage, int]] = []
        self.released = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or it would import the compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(op._op, *args, **kwargs or {})
        found = call()
        results, (writing, names) = found if isinstance(found, tuple) else (found,), _writing(op)
        if op.is_view or op is aten._unsafe_view.default:
            return found
        if op._schema.is_mutable:
            self.calls.append(call)
            return found
        made = [result for result in results if result is not None]
        if not all(isinstance(result, torch.Tensor) for result in made):
            raise RuntimeError(f"it takes a number out of a tensor, with {op}")
        self.memory += [(t.untyped_storage(), t.untyped_storage().nbytes()) for t in made]
        if op in _QUICKER and self.lasting and found.is_cpu and args[0].dtype == torch.float32:
            call = partial(_QUICKER[op], args[0].numpy(force=True), out=found.numpy(force=True))
            call()  # so that the first step rounds as the others do, and a run resumes exactly
        elif writing and len(made) == len(results):
            call = partial(writing, *args, **call.keywords, **dict(zip(names, made, strict=True)))
        else:
            call = partial(_copying, call, results)
        self.calls.append(call)
        return found

    @torch.no_grad()
    def play(self, given: list[torch.Tensor]) -> Any:
        """The result is overwritten the next time."""
        if not self.calls:
            self.given = [tensor.clone() for tensor in given]
            with self:
                self.found = self.function(*self.given)
            return self.found
        for storage, size in self.memory if self.released else ():
            storage.resize_(size)
        self.released = False
        torch._foreach_copy_(self.given, given)
        for call in self.calls:
            call()
        return self.found

    def release(self) -> None:
        """Free its intermediate results until it is played again."""
        for storage, _ in self.memory:
            storage.resize_(0)
        self.released = True
