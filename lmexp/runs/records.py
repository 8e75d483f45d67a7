"""What the store says about a run and a sweep. docs/store.md describes the files."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lmexp.spec import RunSpec, nest
from lmexp.terminal import label

METRICS = ("train_nll", "val_nll", "best_val_nll", "best_step", "suggested_lr")


@dataclass
class Run:
    id: str
    status: Literal["finished", "diverged", "failed"]
    settings: dict[str, Any]  # flat, as on the command line
    engine: str  # the one that ran
    device: str
    data: str  # the id of the words and their split
    alphabet: str
    n_params: int
    flops: int
    seconds: float
    metrics: dict[str, Any]
    tracking: dict[str, Any]  # where the run belongs in wandb
    provenance: dict[str, Any]
    error: str | None = None
    files: dict[str, int] = field(default_factory=dict)  # each other file's CRC-32

    @property
    def trained(self) -> bool:
        return self.status == "finished" and self.settings["task"] == "train"

    @property
    def note(self) -> str | None:
        """Why the run failed, or why the finder has no suggestion."""
        return self.error or self.metrics.get("note")

    @property
    def spec(self) -> RunSpec:
        return RunSpec.model_validate(nest(self.settings))

    def row(self) -> dict[str, Any]:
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
            **{name: self.metrics.get(name) for name in METRICS},
            "seconds": self.seconds,
            "note": self.note,
        }


@dataclass
class Sweep:
    id: str
    name: str
    command: list[str]  # the arguments of `python -m lmexp.train`
    keys: list[str]  # the settings that vary
    runs: dict[str, list[Any]]  # each run's values of those keys
    started: float

    def values(self, run_id: str) -> dict[str, Any]:
        return dict(zip(self.keys, self.runs[run_id], strict=True))

    def label(self, run_id: str) -> str:
        return label(self.values(run_id)) or f"run {run_id}"
