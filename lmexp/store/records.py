"""What the store says about a run and a sweep. docs/store.md describes the files."""

from dataclasses import dataclass, field
from typing import Literal

from lmexp.settings.fields import Flat
from lmexp.terminal import label
from lmexp.training.results import Metrics

METRICS = ("train_nll", "val_nll", "best_val_nll", "best_step", "suggested_lr")
Status = Literal["finished", "diverged", "failed"]
# Why a search ran a run: "grid" is the sweep proper. docs/store.md explains the others.
Stage = Literal["grid", "folds", "check", "probe", "longer", "final", "model"]


@dataclass
class Tracking:
    """Where a run belongs in wandb."""

    id: str
    name: str
    group: str
    project: str | None  # None leaves it to wandb's settings
    entity: str | None
    weights: bool


@dataclass
class Provenance:
    versions: dict[str, str]
    python: str
    machine: str
    commit: str | None
    source: str  # a hash of the family's and the trainer's code


@dataclass
class Run:
    id: str
    status: Status
    settings: Flat
    engine: str  # the one that ran
    device: str
    data: str  # the id of the words and their split
    scored_on: str  # runs that share it can be compared
    alphabet: str | list[str]  # a list if the tokens are words
    source: str | None  # the id of the model's file, which the store keeps
    embedding: str | None  # the tensor that has a row for each token
    witnesses: list[str]  # the first validation words, which show that a model scores as it did
    n_params: int
    flops: int
    seconds: float
    metrics: Metrics
    tracking: Tracking
    provenance: Provenance
    error: str | None = None
    date: str | None = None  # when it ended, in ISO 8601; format 1 did not say
    files: dict[str, int] = field(default_factory=dict)  # each other file's CRC-32

    @property
    def trained(self) -> bool:
        return self.status == "finished" and self.settings["task"] == "train"

    @property
    def range_test(self) -> bool:
        return self.status == "finished" and self.settings["task"] == "lr_find"

    @property
    def val_nll(self) -> float:
        """Infinite for a run that gave no model, so that it sorts last."""
        nll = self.metrics.val_nll
        return nll if self.trained and nll is not None else float("inf")

    @property
    def overfit(self) -> float:
        """How far above its best validation NLL it ended, if it was not stopped early."""
        if not self.trained or self.settings["early_stop"] or self.metrics.best_val_nll is None:
            return 0.0
        return self.val_nll - self.metrics.best_val_nll

    @property
    def note(self) -> str | None:
        """Why the run failed, or why the finder has no suggestion."""
        return self.error or self.metrics.note

    def number(self, key: str) -> float:
        value = self.settings[key]
        assert isinstance(value, int | float)
        return value

    def row(self) -> Flat:
        """The flat form that `lmexp runs` and `load_runs` give."""
        return {
            "id": self.id,
            "status": self.status,
            **self.settings,
            "engine": self.engine,
            "device": self.device,
            "data_id": self.data,
            "n_params": self.n_params,
            "flops": self.flops,
            **{name: getattr(self.metrics, name) for name in METRICS},
            "seconds": self.seconds,
            "note": self.note,
            "sweep": self.tracking.group,  # the one that trained it
            "date": self.date,
            "source": self.provenance.source,
        }


@dataclass
class Sweep:
    id: str
    name: str
    kind: Literal["grid", "settle", "tune"]
    command: list[str]  # the arguments of `python -m lmexp.train` or `lmexp.tune`
    eps: float
    keys: list[str]  # the settings and presets that vary
    runs: dict[str, Flat]  # each run's values of those keys that its model has
    stages: dict[Stage, list[str]]  # the runs of each stage
    started: float
    stopped: str | None = None  # why a search has not reached its end

    def label(self, run_id: str) -> str:
        return label(self.runs[run_id]) or f"run {run_id}"
