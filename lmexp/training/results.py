"""What training hands back, and how the folds of a run are pooled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import linear_regression

import numpy as np

from lmexp.data.dataset import Array
from lmexp.models.family import Weights

Row = dict[str, float | None]  # docs/store.md lists the columns
DIVERGED_ABOVE_UNIFORM = 1.0  # nats; a model this much worse than guessing has blown up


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
    curve = {
        int(row["step"] or 0): nll for row in history if (nll := row.get("val_nll")) is not None
    }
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
