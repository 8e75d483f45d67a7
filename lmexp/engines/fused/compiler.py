"""How the kernels are compiled, and where the compiled code is kept."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import intrinsic

from lmexp.paths import source_hash, user_cache

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F, **options: Any) -> F:
    """Compile without the GIL or reference counts. NaN keeps its meaning, so divergence shows."""
    defaults = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
    return numba.njit(**defaults | options)(function)


def helper(function: F, **options: Any) -> F:
    """A kernel that only other kernels call, which is quicker to compile."""
    return kernel(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


def inlined(function: F) -> F:
    """A scalar function that must vanish into its caller's loop for that loop to vectorise."""
    return helper(function, forceinline=True)


def view(function: F) -> F:
    """A function that returns part of an array, which without reference counts must be inlined."""
    return helper(function, inline="always")


def summing(function: F) -> F:
    """A helper whose sums may be regrouped into vector lanes."""
    return helper(function, fastmath={"contract", "reassoc"})


@intrinsic  # type: ignore[untyped-decorator]
def widest_vectors(_: Any) -> Any:
    """Called first in a kernel. Left alone, LLVM uses only half of an AVX-512 register."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return numba.void(), generate


def entry_point(function: F) -> F:
    """A kernel cached on disk. Numba watches only the function's own file for edits, so the
    cache folder is named for all the source that goes into it."""
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(user_cache() / "kernels" / source_hash("engines/fused"))
    try:
        return kernel(function, cache=True)
    finally:
        numba.config.CACHE_DIR = previous
