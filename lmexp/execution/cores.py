"""The cores that there are, and those that a large run may borrow."""

import os
import time
from collections.abc import Callable

import psutil

WINDOW_SECONDS = 0.25  # the system counts time in hundredths


def usable() -> list[int]:
    process = psutil.Process()
    every = range(os.cpu_count() or 1)
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(every)


class Borrower:
    """Threads that wait for each other crawl if another program takes one's core. So a run gets
    its share of the sweep's workers only as far as other programs leave them idle."""

    def __init__(self, share: Callable[[], int], most: int) -> None:
        self.share, self.most, self.free = share, most, 1
        if most > 1:
            import loky

            self.most = min(most, loky.cpu_count())  # which knows a container's quota
            self.cores = usable()
            self.since = self._clocks()

    def _clocks(self) -> tuple[float, float]:
        """The time, and the seconds that the cores have had for this process or for nobody."""
        times = psutil.cpu_times(percpu=True)
        own = [times[core] for core in self.cores if core < len(times)]
        idle = sum(core.idle + getattr(core, "iowait", 0) for core in own)
        return time.monotonic(), idle + time.process_time()

    def threads(self) -> int:
        if self.most > 1 and time.monotonic() > self.since[0] + WINDOW_SECONDS:
            before, self.since = self.since, self._clocks()
            self.free = round((self.since[1] - before[1]) / (self.since[0] - before[0]))
        return max(1, min(self.share(), self.most, self.free))
