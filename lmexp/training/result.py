"""What training hands back: a history, the metrics that sum it up, and the weights."""

import math
from dataclasses import dataclass, field
from statistics import linear_regression

from lmexp.data.dataset import Array
from lmexp.models.family import Weights
from lmexp.store.records import Metrics, Row

DIVERGED_ABOVE_UNIFORM = 1.0  # nats; a model this much worse than guessing has blown up
LATE = 0.6  # the share of a run after which its gain counts as late


@dataclass
class Result:
    history: list[Row]
    metrics: Metrics
    diverged: bool = False
    weights: Weights = field(default_factory=dict)
    word_nll: Array | None = None  # [distinct validation words] summed over characters and copies
    opening: Array | None = None  # the NLL of the first validation tokens


def finite(value: float) -> float | None:
    """Return None for a value that is not finite, since JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def divergence_nll(vocab: int) -> float:
    """Return the training NLL above which a run has diverged."""
    return math.log(vocab) + DIVERGED_ABOVE_UNIFORM


def blown_up(history: list[Row]) -> bool:
    """Tell whether the latest batches' loss was not finite."""
    return bool(history) and history[-1]["batch_loss"] is None


def summarise(history: list[Row], train_nll: float | None, val_nll: float | None) -> Metrics:
    """Return the final scores, together with what the validation curve shows."""
    metrics = Metrics(train_nll, val_nll)
    curve = {}
    for row in history:
        nll = row.get("val_nll")
        if nll is not None:
            curve[int(row["step"] or 0)] = nll
    if not curve:
        return metrics

    metrics.best_step = min(curve, key=lambda step: curve[step])
    metrics.best_val_nll = curve[metrics.best_step]

    late_steps = [step for step in curve if step >= LATE * max(curve)]
    if len(late_steps) > 1:
        doublings = [math.log2(step) for step in late_steps]
        losses = [curve[step] for step in late_steps]
        metrics.late_gain = -linear_regression(doublings, losses).slope
    return metrics
