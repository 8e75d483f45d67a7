"""Compiles the kernels, and caches them on disk."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.extending import intrinsic

from lmexp.package import source_hash, user_cache

F = TypeVar("F", bound=Callable[..., Any])
# Floats in a vector register. Kernels of another width would write outside their arrays.
REGISTER = 16 if binding.get_host_cpu_features().get("avx512f") else 8
# The files whose code or constants end up in the kernels.
KERNEL_SOURCES = (
    "training/engines/mlp/fused/compiler.py",
    "training/engines/mlp/fused/matmul.py",
    "training/engines/mlp/fused/passes.py",
    "training/engines/mlp/fused/pointwise.py",
    "training/engines/mlp/fused/team.py",
    "training/optimizer_constants.py",
    "models/mlp/noise.py",
)


def kernel(function: F, **options: Any) -> F:
    """Compile without the GIL or reference counts. NaN keeps its meaning, so divergence shows."""
    defaults = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
    return numba.njit(**(defaults | options))(function)


def helper(function: F, **options: Any) -> F:
    """Compile a kernel that only other kernels call. It needs no wrapper, which saves time."""
    return kernel(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


# A scalar function must vanish into its caller's loop for that loop to vectorise.
inlined = partial(helper, forceinline=True)
# So must one that returns part of an array, since there are no reference counts.
view = partial(helper, inline="always")
summing = partial(helper, fastmath={"contract", "reassoc"})  # its sums may be regrouped into lanes


@intrinsic  # type: ignore[untyped-decorator]
def widest_vectors(_: Any) -> Any:
    """Call this first in a kernel. Left alone, LLVM uses only half of an AVX-512 register."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        # llvmlite's own `add` refuses an attribute that it does not know.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return numba.void(), generate


def cache_folder() -> Path:
    """Return a folder that is named for all the kernels' source, and for the register's width.

    Numba watches only a kernel's own file for edits, and with NUMBA_CPU_NAME=generic it ignores
    the CPU.
    """
    return user_cache() / "kernels" / f"{source_hash(*KERNEL_SOURCES)}-{REGISTER}"


def entry_point(function: F) -> F:
    """Compile a kernel that Python calls, and cache it on disk."""
    folder = cache_folder()
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        compiled = kernel(function, cache=True)
    finally:
        numba.config.CACHE_DIR = previous

    def call(*arguments: object) -> None:
        try:
            compiled(*arguments)
        except (EOFError, pickle.UnpicklingError):  # a cache file was cut short
            for file in folder.rglob(f"*.{function.__name__}-*.nb?"):
                file.unlink(missing_ok=True)
            compiled(*arguments)

    return cast(F, call)
