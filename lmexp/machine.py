"""The cores and memory that this process may use. In a container, they are not the host's."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
WINDOW_SECONDS = 0.25  # the system counts time in hundredths


def _limits(*names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup that holds the process and has a limit there."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents):
            with suppress(OSError, ValueError):  # such as "max"
                folder = GROUPS / controllers / group.relative_to("/")
                yield [int(n) for name in names for n in (folder / name).read_text().split()]


def _usable() -> list[int]:
    process = psutil.Process()
    every = range(os.cpu_count() or 1)
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(every)


def cores() -> int:
    quotas = [*_limits("cpu.max"), *_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([len(_usable()), *(math.ceil(own / period) for own, period in quotas if own > 0)])


@cache
def memory() -> int:
    """In bytes. `ulimit -v` also counts the addresses that libraries have only reserved."""
    limits = [limit for (limit,) in [*_limits("memory.max"), *_limits("memory.limit_in_bytes")]]
    process = psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(limit - process.memory_info().vms)
    return min([psutil.virtual_memory().total, *limits])


def free_memory() -> int:
    return min(psutil.virtual_memory().available, memory() - psutil.Process().memory_info().rss)


class ThreadBudget:
    """Threads that wait for each other crawl if another program takes one's core. So a run gets
    its share of the sweep's workers only as far as other programs leave them idle."""

    def __init__(self, share: Callable[[], int], most: int) -> None:
        self.share, self.most, self.free = share, most, 1
        if most > 1:
            self.most, self.since = min(most, cores()), self._clocks()

    def _clocks(self) -> tuple[float, float]:
        """The time, and the seconds that the cores have had for this process or for nobody."""
        times = psutil.cpu_times(percpu=True)
        own = [times[core] for core in _usable() if core < len(times)]
        idle = sum(core.idle + getattr(core, "iowait", 0) for core in own)
        return time.monotonic(), idle + time.process_time()

    def threads(self) -> int:
        if self.most > 1 and time.monotonic() > self.since[0] + WINDOW_SECONDS:
            before, self.since = self.since, self._clocks()
            self.free = round((self.since[1] - before[1]) / (self.since[0] - before[0]))
        return max(1, min(self.share(), self.most, self.free))
