"""From jobs to tasks, and what their workers tell of them."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from lmexp.data.splits import load
from lmexp.models import families
from lmexp.settings.spec import RunSpec
from lmexp.settings.values import Flat
from lmexp.store import Run, Tracking
from lmexp.store.records import Row
from lmexp.terminal import say_once
from lmexp.training import cost, dispatch

# engine=auto stacks a run whose step is small, if it repays the recording of each shape of batch.
STACKED_FLOPS, STACKED_STEPS = 4e7, 200
MAX_STACK = {True: 16, False: 512}  # on a CPU, a larger stack only overflows the cache


@dataclass(frozen=True)
class Job:
    id: str
    spec: RunSpec
    data: str  # the id that its words had when it was named
    code: str  # and their fingerprint

    @cached_property
    def settings(self) -> Flat:
        return self.spec.flat()


@dataclass(frozen=True)
class Task:
    jobs: list[Job]
    engine: str
    device: str
    seconds: float  # an estimate
    memory: int


def plan(jobs: Sequence[Job], workers: int, search: bool = False) -> list[Task]:
    """Longest first, so that no core is left with a long run at the end. A stack rounds otherwise
    than a run alone does, so only a `search` gets one unasked."""
    groups: dict[RunSpec, list[Job]] = defaultdict(list)
    for job in jobs:
        spec = job.spec.but(lr=job.spec.lr == "auto", weight_decay=0)
        # A sequence model's batches have other shapes under another seed.
        own_batches = families.profile(spec, load(spec.data).vocab).sequence
        groups[spec if own_batches else spec.but(seed=0)].append(job)
    lanes = math.ceil(workers / len(groups))
    tasks = [task for group in groups.values() for task in _tasks(group, workers, lanes, search)]
    return sorted(tasks, key=lambda task: -task.seconds)


def _tasks(jobs: list[Job], workers: int, lanes: int, search: bool) -> Iterator[Task]:
    """For runs of one shape, which have `lanes` of the workers."""
    spec, data = jobs[0].spec, load(jobs[0].spec.data)
    device, profile = dispatch.resolve(spec.device), families.profile(spec, data.vocab)
    shapes = int(data.position.max()) // 2 if profile.sequence and not data.is_text else 1
    pays = profile.step_flops < STACKED_FLOPS and spec.steps >= STACKED_STEPS * shapes
    pays &= not profile.sequence or len(jobs) > lanes  # alone, it would not repay its recordings
    engines = [(job, dispatch.choose(job.spec, data, device, search and pays)) for job in jobs]
    many = not profile.sequence and len(jobs) > 3 and len(jobs) * spec.steps > 10_000
    if pays and many and not search and spec.engine == "auto" and spec.model != "mlp":
        say_once("If the model allows it, engine=stacked trains such runs several times sooner.")
    batches = [([job], engine) for job, engine in engines if engine != "stacked"]
    if stacked := sorted((j for j, e in engines if e == "stacked"), key=lambda j: j.spec.seed):
        most = min(MAX_STACK[device == "cpu"], _open_files() // workers)
        most = min(most, dispatch.free_memory(device) // (2 * workers * profile.bytes))
        count = max(math.ceil(len(stacked) / max(most, 1)), min(lanes, len(stacked)))
        edges = [len(stacked) * i // count for i in range(count + 1)]
        batches += [(stacked[start:stop], "stacked") for start, stop in pairwise(edges)]
    for some, engine in batches:
        step = cost.step_seconds(spec, data.vocab, engine, len(some))
        room = len(some) * profile.bytes if device == "cpu" else 0
        yield Task(some, engine, device, step * cost.total_steps(spec), room)


def _open_files() -> int:
    """Each run of a stack holds a lock file open, and macOS allows a process 256 files."""
    return int(os.sysconf("SC_OPEN_MAX") * 0.75) if hasattr(os, "sysconf") else 512


@dataclass
class Planned:
    tasks: list[Task]


@dataclass
class Started:
    jobs: list[Job]
    tracking: dict[str, Tracking]
    step: int  # above 0 when going on from a checkpoint


@dataclass
class Progress:
    ids: list[str]  # of the task's runs
    share: float
    loss: float | None = None  # the first one's, on its latest batches
    rows: dict[str, list[Row]] = field(default_factory=dict)


@dataclass
class Done:
    run: Run
    trained: bool = True  # False if another process got there first
    samples: list[str] | None = None  # for wandb, whose process would need torch to draw them


Event = Planned | Started | Progress | Done
Emit = Callable[[Event], None]
# What a run hears from its sweep: its share of the workers, which is more than one when some have
# nothing to do, or one of the two below.
Orders = Callable[[], int]
GIVE_WAY, STOP = 0, -1
