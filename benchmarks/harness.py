"""What a section is, and the bench on which it runs commands and reports its figures."""

import io
import math
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

import benchmarks
from benchmarks.processes import Usage, as_process
from benchmarks.timing import Timer
from lmexp.data.files import BUNDLED
from lmexp.launch.app import compose_spec
from lmexp.settings.spec import RunSpec

HEADLINE = ("-m", "block_size=2,3,5,8")
NO_WANDB = "wandb.mode=disabled"
TUNE_SEEDS = 5
CORPUS_FILES = {"makemore": "names.txt", "shakespeare": "tinyshakespeare.txt", "brown": "brown.zip"}

T = TypeVar("T")
Section = Callable[["Bench"], None]
_sections: dict[str, Section] = {}


def section(function: Section) -> Section:
    """Make the function a section of the benchmark, under its own name."""
    if function.__name__ in _sections:
        raise ValueError(f"Two sections are named {function.__name__}. Rename one.")
    _sections[function.__name__] = function
    return function


def all_sections() -> dict[str, Section]:
    for module in pkgutil.iter_modules(benchmarks.__path__):
        import_module(f"benchmarks.{module.name}")
    return dict(sorted(_sections.items()))


class NotMeasured(Exception):
    """A section lacks something that it needs, and the message says what."""


class NoGpu(NotMeasured):
    """This is the only reason for which the tests skip a section."""


class Figure(NamedTuple):
    name: str
    value: float
    missed: bool


@dataclass
class Bench:
    folder: Path  # an empty one, for this section alone
    names: Path | None = None  # a copy of makemore's list
    scaling: Path | None = None  # the table of Gadre et al. 2024
    tune_seeds: int = TUNE_SEEDS
    bundled: Path = BUNDLED  # the list that a command trains on unless it names another
    figures: list[Figure] = field(default_factory=list)
    stores: int = 0

    # Sizes and inputs

    def size(self, full: T, *, tiny: T) -> T:
        """Choose between what the benchmark measures and what the tests can afford."""
        return full

    def settings(self, overrides: Iterable[str]) -> list[str]:
        """Return the overrides that lmexp is given in place of these."""
        return list(overrides)

    def spec(self, *overrides: str) -> RunSpec:
        return compose_spec(self.settings(overrides))

    @property
    def makemore(self) -> str:
        """Return the override that selects makemore's list."""
        return f"data.path={self.names}" if self.names else "data=makemore"

    def copy_for(self, settings: str) -> list[str]:
        """Return overrides that read the corpus named in these settings from a copy beside
        makemore's list. Without such a copy there are none, and lmexp fetches the corpus."""
        for corpus, file_name in CORPUS_FILES.items():
            if self.names and corpus in settings:
                copy = self.names.with_name(file_name)
                return [f"data.path={copy}"] if copy.exists() else []
        return []

    def new_store(self) -> Path:
        self.stores += 1
        return self.folder / f"store{self.stores}"

    # Running

    def python(
        self,
        module: str,
        *arguments: object,
        statuses: tuple[int, ...] = (0,),
        memory: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> Usage:
        """Run `python -m module`, which must end with one of these statuses."""
        texts = [str(argument) for argument in arguments]
        usage = self._run(module, texts, memory, environment or {})
        if usage.status not in statuses:
            sys.exit(f"python -m {module} {' '.join(texts)} failed:\n{usage.output[-2000:]}")
        return usage

    def _run(
        self, module: str, arguments: list[str], memory: bool, environment: Mapping[str, str]
    ) -> Usage:
        return as_process(module, arguments, memory, environment)

    def command(self, name: str, *overrides: str, store: Path | None = None, **options) -> Usage:
        """Run lmexp.train, lmexp.tune or lmexp.challenge, by default on an empty store."""
        store = store or self.new_store()
        return self.python(f"lmexp.{name}", *self.settings(overrides), f"store={store}", **options)

    def train(self, *overrides: str, **options) -> Usage:
        return self.command("train", *overrides, **options)

    def warm_up(self, *overrides: str) -> None:
        """Compile the kernels and check them against torch, which only a first run pays for."""
        self.train(*overrides, "steps=1")

    def call(self, function: Callable[..., T], *overrides: str, store: Path) -> T:
        """Call lmexp.run_sweep or its like in this process, and hide what it prints."""
        with redirect_stdout(io.StringIO()):
            return function(*self.settings(overrides), store=store)

    def side_by_side(self, tasks: list[Callable[[], T]], at_once: int | None = None) -> list[T]:
        """Carry out tasks that each wait for a process, by default one for each core."""
        with ThreadPoolExecutor(at_once or os.cpu_count()) as pool:
            futures = [pool.submit(task) for task in tasks]
        return [future.result() for future in futures]

    def in_turn(self, timers: Mapping[str, Timer], turns: int) -> dict[str, float]:
        """Return each timer's median. They take turns, so that a noisy spell hits them all."""
        readings = {name: [] for name in timers}
        for _ in range(self.size(turns, tiny=1)):
            for name, timer in timers.items():
                readings[name].append(timer())
        return {name: median(seconds) for name, seconds in readings.items()}

    # Reporting

    def line(
        self, name: str, value: float, form: str, least: float = -math.inf, most: float = math.inf
    ) -> None:
        """Report a figure, and judge it against the bounds that are given."""
        target = []
        if math.isfinite(least):
            target.append(f"≥ {form.format(least)}")
        if math.isfinite(most):
            target.append(f"≤ {form.format(most)}")
        missed = bool(target) and not least <= value <= most
        if missed:
            target.append("missed")
        self.figures.append(Figure(name, value, missed))
        print(f"| {name} | {form.format(value)} | {', '.join(target)} |", flush=True)

    def remark(self, text: str) -> None:
        print(f"| {text} | | |", flush=True)

    def require(self, condition: bool, fault: str) -> None:
        """Stop unless the condition holds, because the figures would mean nothing."""
        if not condition:
            sys.exit(fault)


def swept(key: str, values: Iterable[object]) -> str:
    """Return the override that sweeps over these values."""
    return f"{key}={','.join(map(str, values))}"
