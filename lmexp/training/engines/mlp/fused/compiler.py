"""How the kernels are compiled and kept."""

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


def kernel(function: F, **options: Any) -> F:
    """Compile without the GIL or reference counts. NaN keeps its meaning, so divergence shows."""
    defaults = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
    return numba.njit(**defaults | options)(function)


def helper(function: F, **options: Any) -> F:
    """A kernel that only other kernels call, which is quicker to compile."""
    return kernel(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


# A scalar function must vanish into its caller's loop for that loop to vectorise.
inlined = partial(helper, forceinline=True)
# So must one that returns part of an array, since there are no reference counts.
view = partial(helper, inline="always")
summing = partial(helper, fastmath={"contract", "reassoc"})  # its sums may be regrouped into lanes


@intrinsic  # type: ignore[untyped-decorator]
def widest_vectors(_: Any) -> Any:
    """Called first in a kernel. Left alone, LLVM uses only half of an AVX-512 register."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return numba.void(), generate


def cache_folder() -> Path:
    """Numba watches only a kernel's own file for edits, so the folder is named for all the
    source that goes into the kernels. With NUMBA_CPU_NAME=generic, Numba ignores the CPU too."""
    files = "training/engines/mlp/fused/[!_]*.py", "models/mlp/noise.py", "training/engine.py"
    return user_cache() / "kernels" / f"{source_hash(*files)}-{REGISTER}"


def entry_point(function: F) -> F:
    """A kernel that Python calls, cached on disk."""
    previous, folder = numba.config.CACHE_DIR, cache_folder()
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
