"""What an executor tells a sweep while it works, and what a run hears from its sweep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lmexp.execution.jobs import Job
from lmexp.store import Run, Tracking
from lmexp.store.records import Row


@dataclass
class Planned:
    """The executor knows how it will run the batch."""

    seconds: dict[str, float]  # an estimate for each job, by id


@dataclass
class Started:
    """Some jobs have started together."""

    jobs: Sequence[Job]
    tracking: dict[str, Tracking]
    step: int  # above 0 when they go on from a checkpoint
    seconds: float = 0.0  # what they had spent by that checkpoint


@dataclass
class Progress:
    """Jobs that run together have come this far."""

    ids: list[str]
    share: float
    loss: float | None = None  # of the first job, on its latest batches
    rows: dict[str, list[Row]] = field(default_factory=dict)  # each job's new history, by id
    score: float | None = None  # the latest value of a script's metric


@dataclass
class Done:
    """A run has ended, and its record is in the store."""

    run: Run
    trained: bool = True  # False if another process got there first
    samples: list[str] | None = None  # for wandb, whose process would need torch to draw them


@dataclass
class Waiting:
    """Nothing has happened for a moment, which lets the sweep look at its clock."""


Event = Planned | Started | Progress | Done | Waiting
Emit = Callable[[Event], None]

# A run asks this between its steps. The answer is its share of the workers, which is more than one
# when some have nothing to do, or else one of the two orders below.
Orders = Callable[[], int]
GIVE_WAY = 0  # save a checkpoint, and let a waiting run have the worker
STOP = -1  # save a checkpoint, because the sweep is ending
