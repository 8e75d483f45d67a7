"""How the kernels are compiled and kept, and how threads share out one of their steps."""

import ctypes
import pickle
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import intrinsic

from lmexp.data.dataset import Array
from lmexp.fingerprints import source_hash
from lmexp.paths import user_cache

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


if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
else:
    _give_way = ctypes.CDLL(None).sched_yield
binding.add_symbol("lmexp_give_way", ctypes.cast(_give_way, ctypes.c_void_p).value)
give_way = types.ExternalFunction("lmexp_give_way", types.intc())


class Team(NamedTuple):
    """Each number is computed whole by one thread, so the result does not depend on how many."""

    rank: int
    size: int
    arrivals: Array  # [1] at all their meetings so far


def together(size: int, kernel: Callable[..., None], *arguments: object) -> None:
    arrivals = np.zeros(1, np.int64)
    first, *others = (Team(rank, size, arrivals) for rank in range(size))
    threads = [threading.Thread(target=kernel, args=(t, *arguments), daemon=True) for t in others]
    for thread in threads:
        thread.start()
    kernel(first, *arguments)
    for thread in threads:
        thread.join()


@inlined
def share(team: Team, count: int, multiple: int) -> tuple[int, int]:
    """This thread's range of `count` things, cut at multiples."""
    if team.size == 1:
        return 0, count
    pieces = -(-count // multiple)
    start, stop = pieces * team.rank // team.size, pieces * (team.rank + 1) // team.size
    return min(start * multiple, count), min(stop * multiple, count)


@intrinsic  # type: ignore[untyped-decorator]
def _atomic_add(_: Any, counter: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(counter)(context, builder, arguments[0])
        return builder.atomic_rmw("add", array.data, arguments[1], "seq_cst")

    return types.int64(counter, types.int64), generate


@helper
def meet(team: Team) -> None:
    """Wait for the others. A step has a dozen meetings, too short to sleep through."""
    if team.size > 1:
        complete = (_atomic_add(team.arrivals, 1) // team.size + 1) * team.size
        while _atomic_add(team.arrivals, 0) < complete:
            give_way()
