"""Records the kernels that a function calls, and calls them again on the same memory.

Playing them leaves out Python, autograd, vmap, views and allocation, which are most of a small
model's step. Whatever the function decided in Python is frozen as it was in the recording.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
Kernel = Callable[[], object]

# On small tensors NumPy does these sooner than torch.
_IN_NUMPY = {aten.tanh.default: np.tanh, aten.sqrt.default: np.sqrt, aten.bmm.default: np.matmul}
SMALL_PRODUCT = 2**18  # multiplications in one matrix product; above it NumPy would start threads


class OutVariant(NamedTuple):
    """The form of an operation that writes its results into given tensors."""

    operation: Callable[..., object]
    result_names: list[str]


@cache
def _out_variant(op: Any) -> OutVariant | None:
    """Find the form of this operation that takes `out` arguments, if torch has one."""
    inputs = [(argument.name, argument.type) for argument in op._schema.arguments]
    for overload_name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, overload_name)
        arguments = overload._schema.arguments
        result_names = [argument.name for argument in arguments if argument.is_out]
        its_inputs = [
            (argument.name, argument.type) for argument in arguments if not argument.is_out
        ]
        if result_names and its_inputs == inputs:
            return OutVariant(overload._op, result_names)
    return None


def _as_tuple(output: Any) -> tuple[Any, ...]:
    return output if isinstance(output, tuple) else (output,)


def _call_and_copy(kernel: Kernel, results: tuple[Any, ...]) -> None:
    for result, new in zip(results, _as_tuple(kernel()), strict=True):
        if result is not None:
            result.copy_(new)


class Tape(TorchDispatchMode):
    """The kernels of one function, on tensors of one shape."""

    def __init__(self, function: Callable[..., Any], may_be_released: bool) -> None:
        super().__init__()
        self.function = function
        self.may_be_released = may_be_released
        self.kernels: list[Kernel] = []
        self.inputs: list[Tensor] = []
        self.output: Any = None
        self.storages: list[tuple[torch.UntypedStorage, int]] = []  # each with its bytes
        self.released = False

    @torch.no_grad()
    def record(self, inputs: list[Tensor]) -> Any:
        """Call the function, and return its output. Each `play` overwrites that."""
        self.inputs = [tensor.clone() for tensor in inputs]
        with self:
            self.output = self.function(*self.inputs)
        return self.output

    @torch.no_grad()
    def play(self, inputs: list[Tensor]) -> Any:
        """Return the function's output for other inputs, without calling it."""
        if self.released:
            for storage, size in self.storages:
                storage.resize_(size)
            self.released = False
        torch._foreach_copy_(self.inputs, inputs)
        for kernel in self.kernels:
            kernel()
        return self.output

    def release(self) -> None:
        """Free the intermediate results until the tape is played again."""
        for storage, _ in self.storages:
            storage.resize_(0)
        self.released = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Call one operation, and record it. torch sends them all here while the tape records."""
        kernel = partial(op._op, *args, **(kwargs or {}))
        output = kernel()
        if op is aten.lift_fresh.default:  # as from torch.tensor(0.0), which may be added to later
            self.kernels.append(partial(output.copy_, output.clone()))
        if op.is_view or op is aten._unsafe_view.default:
            return output  # the view goes on showing the same memory
        if op._schema.is_mutable:
            self.kernels.append(kernel)
            return output
        for result in _as_tuple(output):
            if isinstance(result, Tensor):
                storage = result.untyped_storage()
                self.storages.append((storage, storage.nbytes()))
            elif result is not None:
                raise RuntimeError(f"it takes a number out of a tensor, with {op}")
        self.kernels.append(self._writing_into(output, op, kernel))
        return output

    def _writing_into(self, output: Any, op: Any, kernel: partial[Any]) -> Kernel:
        """Return the quickest call that does what `kernel` does, but into `output`."""
        if self._suits_numpy(op, kernel.args, output):
            arrays = [tensor.numpy(force=True) for tensor in (*kernel.args, output)]
            in_numpy = partial(_IN_NUMPY[op], *arrays)
            in_numpy()  # so that the first step rounds as the others do, and a run resumes exactly
            return in_numpy
        if op in (aten.zeros_like.default, aten.new_zeros.default):
            return output.zero_
        if op is aten.ones_like.default:
            return partial(output.fill_, 1)
        results = _as_tuple(output)
        variant = _out_variant(op)
        if variant and all(result is not None for result in results):
            named_results = dict(zip(variant.result_names, results, strict=True))
            return partial(variant.operation, *kernel.args, **kernel.keywords, **named_results)
        return partial(_call_and_copy, kernel, results)

    def _suits_numpy(self, op: Any, args: tuple[Any, ...], output: Any) -> bool:
        if op not in _IN_NUMPY or self.may_be_released:  # memory that NumPy sees cannot be freed
            return False
        if not output.is_cpu or output.dtype != torch.float32:
            return False
        if op is aten.bmm.default:
            _, rows, inner = args[0].shape
            return rows * inner * output.shape[2] <= SMALL_PRODUCT
        return True
