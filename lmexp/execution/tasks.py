"""Runs that train together, and what their workers tell whoever is watching."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lmexp.data.splits import load
from lmexp.execution.jobs import Job
from lmexp.store.records import Run, Tracking
from lmexp.training import dispatch
from lmexp.training.results import Row


@dataclass(frozen=True)
class Task:
    jobs: list[Job]
    engine: str
    device: str
    seconds: float  # an estimate
    memory: int


def plan(jobs: Sequence[Job], workers: int) -> list[Task]:
    """Longest first, so that no core is left with a long run at the end."""
    by_vocab: dict[int, list[Job]] = defaultdict(list)
    for job in jobs:
        by_vocab[load(job.spec.data).vocab].append(job)
    tasks = []
    for vocab, some in by_vocab.items():
        for a in dispatch.assign([job.spec for job in some], vocab, workers):
            together = [some[i] for i in a.indices]
            tasks.append(Task(together, a.engine, a.device, a.seconds, a.memory))
    return sorted(tasks, key=lambda task: -task.seconds)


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
    first: str  # the id of the task's first run
    share: float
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
