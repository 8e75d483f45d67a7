"""The orders that lmexp sends to its wandb client, and the client's replies."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from lmexp.settings.values import Flat
from lmexp.store import Run, Tracking
from lmexp.store.records import Row
from lmexp.tracking.ledger import Destination
from lmexp.tracking.modes import Mode


@dataclass
class OpenRun:
    """Start a run in wandb, so that its rows can arrive while it trains."""

    tracking: Tracking
    settings: Flat


@dataclass
class LogRows:
    wandb_id: str
    rows: list[Row]


@dataclass
class CompleteRun:
    """Log the rest of a stored run. Unless it is new, it goes only to a server that lacks it."""

    run: Run
    destination: Destination = field(default_factory=Destination)
    is_new: bool = False
    samples: list[str] | None = None


@dataclass
class LogAnalysis:
    """Log one run that is about others: their table, some figures and a verdict."""

    tracking: Tracking
    rows: list[Flat]  # one for each of those runs
    summary: Flat
    destination: Destination = field(default_factory=Destination)
    pngs: dict[str, bytes] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)  # for the history
    failed: bool = False


@dataclass
class SaveDashboard:
    """Save the workspace, by default where the run with this tracking last went."""

    tracking: Tracking
    notes: str
    destination: Destination


# The client answers each of these with one Delivered or Skipped.
Delivery = CompleteRun | LogAnalysis | SaveDashboard
Order = OpenRun | LogRows | Delivery


@dataclass
class Connected:
    mode: Mode


@dataclass
class Working:
    """The client has taken another order, which shows that it is not stuck."""


@dataclass
class Delivered:
    url: str = ""  # of a dashboard


@dataclass
class Skipped:
    """There was nothing to send."""


@dataclass
class DeletedOnServer(Skipped):
    run_id: str


@dataclass
class Failed:
    reason: str

    @classmethod
    def by(cls, error: Exception) -> "Failed":
        """Word an error so that it can stand inside a sentence."""
        return cls(str(error).rstrip(". ") or type(error).__name__)


@dataclass
class StopPressed:
    """Someone has pressed Stop on a run's page."""


Reply = Connected | Working | Delivered | Skipped | Failed | StopPressed


def read_messages(pipe: IO[bytes]) -> Iterator[Any]:
    """Yield what lmexp's process at the other end has pickled, until it closes or is killed."""
    while True:
        try:
            yield pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            return
