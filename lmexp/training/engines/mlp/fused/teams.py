"""Threads that take one step together. Each number is computed whole by one of them, by the same
instructions whoever that is, so the result does not depend on how many there are."""

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import intrinsic

from lmexp.data.dataset import Array
from lmexp.training.engines.mlp.fused.compiler import helper, inlined

if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
else:
    _give_way = ctypes.CDLL(None).sched_yield
binding.add_symbol("lmexp_give_way", ctypes.cast(_give_way, ctypes.c_void_p).value)
give_way = types.ExternalFunction("lmexp_give_way", types.intc())


class Team(NamedTuple):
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
