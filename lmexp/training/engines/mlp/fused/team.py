"""A team of threads that run one kernel together, and wait for each other at its barriers.

Each number is computed whole by one thread, with the same instructions whichever that is. So a
result does not depend on the size of the team.
"""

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

# A kernel can call the system only by a symbol's name, since an address could not be cached.
if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("lmexp_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)
_yield_core = types.ExternalFunction("lmexp_yield", types.intc())

Span = tuple[int, int]  # a start and a stop, as in `range`


class Team(NamedTuple):
    """One thread's view of its team."""

    rank: int  # this thread's number, from 0
    size: int
    arrivals: Array  # [1] counts every thread's arrival at every barrier so far


def run_in_team(size: int, kernel: Callable[..., None], *arguments: object) -> None:
    """Call `kernel(team, *arguments)` on this thread and on `size - 1` new ones."""
    arrivals = np.zeros(1, np.int64)
    threads = []
    for rank in range(1, size):
        team = Team(rank, size, arrivals)
        thread = threading.Thread(target=kernel, args=(team, *arguments), daemon=True)
        thread.start()
        threads.append(thread)
    kernel(Team(0, size, arrivals), *arguments)
    for thread in threads:
        thread.join()


@inlined
def share(team: Team, count: int, piece: int) -> Span:
    """Return this thread's share of `count` things, which are dealt in whole pieces."""
    if team.size == 1:  # which spares a small step the divisions
        return 0, count
    pieces = (count + piece - 1) // piece
    start = pieces * team.rank // team.size * piece
    stop = pieces * (team.rank + 1) // team.size * piece
    return min(start, count), min(stop, count)


@intrinsic  # type: ignore[untyped-decorator]
def _atomic_add(_: Any, counter: Any, amount: Any) -> Any:
    """Add to counter[0] in one step that no other thread can split, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(counter)(context, builder, arguments[0])
        return builder.atomic_rmw("add", array.data, arguments[1], "seq_cst")

    return types.int64(counter, types.int64), generate


@helper
def barrier(team: Team) -> None:
    """Wait until the whole team is here. The wait is too short to be worth sleeping through."""
    if team.size == 1:
        return
    barriers_passed = _atomic_add(team.arrivals, 1) // team.size
    all_arrived = (barriers_passed + 1) * team.size
    while _atomic_add(team.arrivals, 0) < all_arrived:
        _yield_core()
