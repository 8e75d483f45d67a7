"""The training loop around any engine: the schedule, the history and the final figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import linear_regression
from typing import Any

import numpy as np

from lmexp.data.dataset import Array, Dataset
from lmexp.engines import diagnostics
from lmexp.engines.base import create
from lmexp.engines.evaluation import example_nll, mean_nll
from lmexp.model.schedules import lr_share
from lmexp.model.weights import Weights
from lmexp.spec import RunSpec

Row = dict[str, Any]
LOSS_POINTS = 100
DIVERGED_ABOVE_UNIFORM = 1.0  # nats; a model this much worse than guessing has blown up


@dataclass
class Checkpoint:
    step: int
    state: Weights
    history: list[Row]
    losses: Array  # the batch losses since the history's last point


@dataclass
class Result:
    history: list[Row]
    metrics: dict[str, Any]
    diverged: bool = False
    weights: Weights = field(default_factory=dict)
    word_nll: Array | None = None  # [distinct validation words] summed over characters and copies


def finite(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def spread(steps: int, points: int) -> list[int]:
    return sorted({-(-steps * i // points) for i in range(1, points + 1)})


class Training:
    """Runs that advance together: one, or a stack."""

    def __init__(
        self,
        engine: str,
        specs: Sequence[RunSpec],
        data: Dataset,
        device: str,
        resume: Sequence[Checkpoint] = (),
    ) -> None:
        self.specs, self.spec, self.data = specs, specs[0], data
        self.engine = create(engine, specs, data, device, [saved.state for saved in resume])
        self.step = resume[0].step if resume else 0
        self.histories = [saved.history for saved in resume] or [[] for _ in specs]
        self.losses = np.array([s.losses for s in resume], np.float32).reshape(len(specs), -1)
        self.peak_rates = np.array([[spec.lr] for spec in specs])
        self.evals = spread(self.spec.steps, self.spec.evals)
        self.points = sorted({*self.evals, *spread(self.spec.steps, LOSS_POINTS)})

    @property
    def done(self) -> bool:
        return self.step == self.spec.steps or all(map(_blown_up, self.histories))

    def _steps(self, start: int, stop: int) -> Array:
        rates = self.peak_rates * lr_share(self.spec, np.arange(start, stop))
        if stop > start:
            self.losses = np.hstack([self.losses, self.engine.advance(start, rates)])
        return rates

    @np.errstate(all="ignore")
    def advance(self) -> None:
        """Train one chunk, which ends at the next evaluation at the latest."""
        start, evaluation = self.step, next(step for step in self.evals if step > self.step)
        self.step = stop = min(evaluation, start + self.engine.chunk)
        measured = {}
        if stop < evaluation:
            rates = self._steps(start, stop)
        else:
            rates = self._steps(start, stop - 1)
            before = diagnostics.hidden_weights(self.engine, self.spec)
            rates = np.hstack([rates, self._steps(stop - 1, stop)])
            measured = {
                "train_nll": mean_nll(self.engine, self.specs, self.data, "train"),
                "val_nll": mean_nll(self.engine, self.specs, self.data, "val"),
            } | diagnostics.measure(self.engine, self.specs, self.data, before)
        for point in (point for point in self.points if start < point <= stop):
            since, self.losses = np.hsplit(self.losses, [self.losses.shape[1] - (stop - point)])
            columns = {"batch_loss": since.mean(1), "lr": rates[:, point - start - 1]}
            columns |= measured if point == stop else {}
            for run, history in enumerate(self.histories):
                if not _blown_up(history):
                    history.append(
                        {"step": point} | {k: finite(v[run]) for k, v in columns.items()}
                    )

    def checkpoints(self) -> list[Checkpoint]:
        parts = zip(self.engine.states(), self.histories, self.losses, strict=True)
        return [Checkpoint(self.step, *part) for part in parts]

    @np.errstate(all="ignore")
    def results(self) -> list[Result]:
        nlls = example_nll(self.engine, self.specs, self.data, "val")
        results = []
        for state, history, nll in zip(self.engine.states(), self.histories, nlls, strict=True):
            final = {name: history[-1].get(name) for name in ("train_nll", "val_nll")}
            ceiling = math.log(self.data.vocab) + DIVERGED_ABOVE_UNIFORM
            results.append(
                Result(
                    history,
                    metrics=final | _trend(history),
                    diverged=None in final.values() or history[-1]["train_nll"] > ceiling,
                    weights={name: value for name, value in state.items() if "/" not in name},
                    word_nll=np.bincount(self.data.val_word, nll).astype(np.float32),
                )
            )
        return results


def _blown_up(history: list[Row]) -> bool:
    return bool(history) and history[-1]["batch_loss"] is None


def _trend(history: list[Row]) -> dict[str, Any]:
    """The best evaluation, and the gain per doubling of steps over the run's last 40%."""
    rows = [row for row in history if row.get("val_nll") is not None]
    if not rows:
        return {}
    best = min(rows, key=lambda row: row["val_nll"])
    trend = {"best_step": best["step"], "best_val_nll": best["val_nll"]}
    late = [
        (math.log2(r["step"]), r["val_nll"]) for r in rows if r["step"] >= 0.6 * rows[-1]["step"]
    ]
    if len(late) > 1:
        trend["late_gain"] = -linear_regression(*zip(*late, strict=True)).slope
    return trend
