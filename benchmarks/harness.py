"""What the benchmarks share: timing, whole processes, and the lines of the table."""

import itertools
import math
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.launch.app import compose_spec
from lmexp.settings.spec import RunSpec

HEADLINE = ("-m", "block_size=2,3,5,8")
_stores = itertools.count()


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # the peak, summed over the process and its children
    output: str


def process(*arguments: object, memory: bool = False, statuses: tuple[int, ...] = (0,)) -> Usage:
    """Run Python with these arguments. Watching its memory takes some CPU, so it is optional."""
    command, began, peak = [sys.executable, *map(str, arguments)], time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        while True:
            try:
                output = child.communicate(timeout=0.02 if memory else None)[0].decode()
                break
            except subprocess.TimeoutExpired:
                with suppress(psutil.Error):
                    family = [child, *child.children(recursive=True)]
                    peak = max(peak, sum(member.memory_info().rss for member in family))
    if child.returncode not in statuses:
        sys.exit(f"{' '.join(command)} failed:\n{output[-2000:]}")
    return Usage(time.perf_counter() - began, peak / 1e6, output)


def timed(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def in_turn(rivals: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each rival's median figure. They take turns, so that a noisy spell hits them all."""
    figures = [[rival() for rival in rivals.values()] for _ in range(rounds)]
    return dict(zip(rivals, map(median, zip(*figures, strict=True)), strict=True))


@cache
def standard_second() -> float:
    """In this machine's seconds. The standard core multiplies large matrices at 160 GFLOP/s."""
    a = np.random.default_rng(0).random((1024, 1024), np.float32)
    with threadpool_limits(1):
        rate = 2 * 1024**3 / min(timed(lambda: a @ a) for _ in range(20))
    return 160e9 / rate


@dataclass
class Bench:
    folder: Path
    names: Path | None  # makemore's list
    scaling: Path | None = None  # the table of Gadre et al. 2024
    missed: int = 0

    @property
    def makemore(self) -> str:
        return f"data.path={self.names}" if self.names else "data=makemore"

    def copy_for(self, settings: str) -> list[str]:
        """A corpus that lies beside makemore's list is not fetched."""
        files = {
            "makemore": "names.txt",
            "shakespeare": "tinyshakespeare.txt",
            "brown": "brown.zip",
        }
        copies = [self.names.with_name(files[k]) for k in files if self.names and k in settings]
        return [f"data.path={copy}" for copy in copies if copy.exists()]

    def new_store(self) -> Path:
        return self.folder / f"store{next(_stores)}"

    def train(self, *arguments: str, store: Path | None = None, memory: bool = False) -> Usage:
        place = f"store={store or self.new_store()}"
        return process("-m", "lmexp.train", *arguments, place, memory=memory)

    def default(self) -> tuple[RunSpec, Dataset]:
        spec = compose_spec([])
        return spec, load(spec.data)

    def line(
        self, name: str, value: float, form: str, least: float = -math.inf, most: float = math.inf
    ) -> None:
        bounds = [
            f"{sign} {form.format(bound)}"
            for sign, bound in (("≥", least), ("≤", most))
            if math.isfinite(bound)
        ]
        missed = bool(bounds) and not least <= value <= most
        self.missed += missed
        print(f"| {name} | {form.format(value)} | {', '.join(bounds + ['missed'] * missed)} |")
        sys.stdout.flush()
