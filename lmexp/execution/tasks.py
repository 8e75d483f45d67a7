"""Runs that train together, and what their workers tell whoever is watching."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lmexp.data.splits import load
from lmexp.execution.jobs import Job
from lmexp.models import families
from lmexp.store.records import Run, Tracking
from lmexp.training import costs, dispatch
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
    groups: dict[tuple[str, str, object], list[Job]] = defaultdict(list)
    for job in jobs:
        device = costs.resolve(job.spec.device)
        engine = dispatch.choose(job.spec, load(job.spec.data), device)
        alike = job.spec.but(seed=0, lr=0, weight_decay=0) if engine == "stacked" else job.id
        groups[engine, device, alike].append(job)
    tasks = []
    for (engine, device, _), group in groups.items():
        spec, vocab, count = group[0].spec, load(group[0].spec.data).vocab, 1
        memory = families.profile(spec, vocab).bytes
        if engine == "stacked":
            lanes = workers if device == "cpu" else 1
            most = min(
                dispatch.largest_stack(lanes), costs.free_memory(device) // (2 * lanes * memory)
            )
            count = math.ceil(len(group) / max(most, 1))
        for some in (group[start::count] for start in range(count)):
            seconds = costs.total_steps(spec) * costs.step_seconds(spec, vocab, engine, len(some))
            tasks.append(
                Task(some, engine, device, seconds, len(some) * memory * (device == "cpu"))
            )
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
