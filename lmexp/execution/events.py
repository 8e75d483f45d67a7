"""What a sweep's workers tell whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass, field

from lmexp.execution.jobs import Job
from lmexp.execution.planning import Task
from lmexp.store.records import Run, Tracking
from lmexp.training.results import Row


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


@dataclass
class Orders:
    """What a run under way hears from its sweep."""

    stopped: Callable[[], bool]
    share: Callable[[], int]  # of the workers, which is more than one when some have nothing to do
