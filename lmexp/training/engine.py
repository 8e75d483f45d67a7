"""What every engine offers, what training hands back, and how a run's folds are pooled."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import linear_regression
from typing import Protocol

import numpy as np

from lmexp.data.batches import shuffled
from lmexp.data.dataset import Array, Dataset, Split
from lmexp.models.family import Weights
from lmexp.settings.spec import RunSpec

SLOTS = {"sgd": (), "adamw": ("mean", "square")}  # what each optimizer keeps for a parameter
ADAM_EPS, CLIP_EPS = 1e-8, 1e-6
Numbers = dict[str, Array]  # for each step: "batch_loss", and whatever else the loss gives
Measure = Callable[[], dict[str, float]]


class Engine(Protocol):
    """Trains one run."""

    chunk: int  # the most steps to ask of one `advance`
    threads: int  # that it may use from now on

    def advance(self, start: int, rates: Array) -> Numbers:
        """Take the steps from `start` on, at these rates."""

    def example_nll(self, split: Split) -> Array: ...

    def mean_nll(self, split: Split) -> float: ...

    def probe_nll(self, size: int) -> float:
        """On a fixed sample of about `size` training examples."""

    def next_log_probs(self, prefixes: Array, text: bool) -> Array:
        """[n, vocab] after these tokens [n, length] of words, or of texts."""

    def watch(self) -> Measure:
        """Call it before a step, and its result after: any diagnostics."""

    def state(self) -> Weights:
        """Copies of its weights and its optimizer's "slot/name": all that it needs to go on."""

    def load(self, state: Weights) -> None:
        """Overwrite these tensors."""


def update_ratios(before: Weights, after: Weights) -> dict[str, float]:
    norm = np.linalg.norm
    ratios = {name: norm(after[name] - old) / norm(old) for name, old in before.items()}
    return {f"update_ratio_{name}": float(ratio) for name, ratio in ratios.items()}


def draws(spec: RunSpec, data: Dataset, start: int, steps: int) -> tuple[Array, Array]:
    """Example indices and dropout keys [steps, batch_size]. Any step can be drawn without
    those before it, so neither chunking nor resuming changes a batch."""
    stream = np.random.PCG64([spec.seed, 1]).advance(start * spec.batch_size)
    raw = stream.random_raw((steps, spec.batch_size))
    keys = (raw & 0xFFFFFFFF).view(np.int64)
    if data.is_text:
        _, index = shuffled(spec.seed, start * spec.batch_size, raw.size, data.size("train"))
        return index.reshape(raw.shape), keys
    return data.pick(raw >> 32), keys


Row = dict[str, float | None]  # docs/store.md lists the columns


@dataclass
class Metrics:
    train_nll: float | None = None
    val_nll: float | None = None
    best_step: int | None = None
    best_val_nll: float | None = None
    late_gain: float | None = None  # per doubling of steps, over the run's last 40%
    kept_step: int | None = None  # with early_stop
    suggested_lr: float | None = None
    note: str | None = None  # why the finder has no suggestion


@dataclass
class Result:
    history: list[Row]
    metrics: Metrics
    diverged: bool = False
    weights: Weights = field(default_factory=dict)
    word_nll: Array | None = None  # [distinct validation words] summed over characters and copies
    opening: Array | None = None  # the NLL of the first validation tokens


def finite(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def summarise(history: list[Row], train_nll: float | None, val_nll: float | None) -> Metrics:
    metrics = Metrics(train_nll, val_nll)
    curve = {int(r["step"] or 0): nll for r in history if (nll := r.get("val_nll")) is not None}
    if curve:
        metrics.best_step = min(curve, key=curve.__getitem__)
        metrics.best_val_nll = curve[metrics.best_step]
    late = [step for step in curve if step >= 0.6 * max(curve)]
    if len(late) > 1:
        line = linear_regression([math.log2(step) for step in late], [curve[s] for s in late])
        metrics.late_gain = -line.slope
    return metrics


def pooled(folds: Sequence[Result], sizes: Sequence[float]) -> Result:
    """Every fold's validation words, and the first one's weights. `sizes` counts their tokens."""
    first = folds[0]
    if len(folds) == 1:
        return first
    if broken := next((fold for fold in folds if fold.diverged), None):
        return Result(broken.history, broken.metrics, diverged=True)

    def mean(values: Sequence[float | None]) -> float | None:
        return finite(np.average(np.array(values, float), weights=sizes))

    history = [
        {name: mean([row.get(name) for row in rows]) for name in rows[0]}
        | {"step": rows[0]["step"], "lr": rows[0]["lr"]}
        for rows in zip(*(fold.history for fold in folds), strict=True)
    ]
    train_nll = mean([fold.metrics.train_nll for fold in folds])
    metrics = summarise(history, train_nll, mean([fold.metrics.val_nll for fold in folds]))
    metrics.kept_step = first.metrics.kept_step
    word_nll = np.concatenate([fold.word_nll for fold in folds if fold.word_nll is not None])
    return Result(history, metrics, weights=first.weights, word_nll=word_nll, opening=first.opening)
