"""The cores and memory that this process may use.

In a container or a cluster's job, they are not those of the whole machine.
"""

import os
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_LIST = Path("/proc/self/cgroup")  # the cgroups that hold this process
WINDOW_SECONDS = 0.25  # long enough to measure, since the system counts time in hundredths


def cores() -> int:
    """Count the cores that the process's affinity, its container's quota and Slurm allow it."""
    import loky  # the reading commands have no use for it

    count: int = loky.cpu_count()
    # By default Slurm does not confine a task to its cores. It sets the first variable only if the
    # job asked for --cpus-per-task, and the second to all that the job has on this node.
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    if allotted.isdecimal() and int(allotted) > 0:
        return min(count, int(allotted))
    return count


class _MemoryFiles(NamedTuple):
    """The names under which one version of Linux's cgroups reports memory."""

    limit: str
    usage: str
    file_cache: tuple[str, str]  # keys in memory.stat


_CGROUP_V1 = _MemoryFiles(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_CGROUP_V2 = _MemoryFiles("memory.max", "memory.current", ("active_file", "inactive_file"))


class _MemoryLimit(NamedTuple):
    total: int
    used: int  # by all the processes of the cgroup


def _memory_limits() -> Iterator[_MemoryLimit]:
    """Yield the limit of each cgroup that holds the process, and of those that hold them."""
    if not CGROUP_LIST.exists():
        return
    for line in CGROUP_LIST.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        files = _CGROUP_V1 if controllers else _CGROUP_V2
        for group in (Path(path), *Path(path).parents):
            folder = CGROUP_ROOT / controllers / group.relative_to("/")
            try:
                total = int((folder / files.limit).read_text())
            except (OSError, ValueError):  # with no limit, the file is absent or says "max"
                continue
            yield _MemoryLimit(total, _memory_used(folder, files))


def _memory_used(folder: Path, files: _MemoryFiles) -> int:
    """Return the bytes that the cgroup's processes really need.

    The usage includes cached files, which the kernel gives back as soon as room is needed.
    """
    try:
        usage = int((folder / files.usage).read_text())
    except OSError:
        return 0
    try:
        lines = (folder / "memory.stat").read_text().splitlines()
    except OSError:
        return usage
    statistics = dict(line.split() for line in lines)
    return usage - sum(int(statistics.get(key, 0)) for key in files.file_cache)


@cache
def memory() -> int:
    """Return the most bytes that the process could have."""
    limits = [psutil.virtual_memory().total]
    limits += [limit.total for limit in _memory_limits()]
    process = psutil.Process()
    if hasattr(process, "rlimit"):
        address_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_limit > 0:
            # `ulimit -v` also counts the addresses that libraries have only reserved.
            limits.append(address_limit - process.memory_info().vms)
    return min(limits)


def free_memory() -> int:
    """Return the bytes that the process could still take."""
    amounts = [psutil.virtual_memory().available, memory() - psutil.Process().memory_info().rss]
    amounts += [limit.total - limit.used for limit in _memory_limits()]
    return max(0, min(amounts))


def _usable_cores() -> list[int]:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        return process.cpu_affinity()
    return list(range(os.cpu_count() or 1))


class _Reading(NamedTuple):
    time: float
    spare_seconds: float  # those that the cores have spent on this process or on nothing


def _read_clocks() -> _Reading:
    all_times = psutil.cpu_times(percpu=True)
    times = [all_times[core] for core in _usable_cores() if core < len(all_times)]
    idle_seconds = sum(core.idle + getattr(core, "iowait", 0) for core in times)
    return _Reading(time.monotonic(), idle_seconds + time.process_time())


class ThreadBudget:
    """It says how many threads a run may use, from one moment to the next.

    Threads that wait for each other crawl if another program takes the core of one. So a run gets
    its `share` of the sweep's workers only as far as other programs leave those cores idle.
    """

    def __init__(self, share: Callable[[], int], most: int) -> None:
        self._share = share
        self._most = most
        self._spare_cores = 1
        if most > 1:
            self._most = min(most, cores())
            self._last_reading = _read_clocks()

    def threads(self) -> int:
        if self._most > 1 and time.monotonic() > self._last_reading.time + WINDOW_SECONDS:
            self._count_spare_cores()
        return max(1, min(self._share(), self._most, self._spare_cores))

    def _count_spare_cores(self) -> None:
        reading = _read_clocks()
        spare_seconds = reading.spare_seconds - self._last_reading.spare_seconds
        elapsed = reading.time - self._last_reading.time
        self._spare_cores = round(spare_seconds / elapsed)
        self._last_reading = reading
