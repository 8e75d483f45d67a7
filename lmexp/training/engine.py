"""What every engine offers and is given, what training hands back, and how folds are pooled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

import numpy as np

from lmexp.data.dataset import Array, Dataset, Split
from lmexp.data.sequences import shuffled
from lmexp.models.family import Weights
from lmexp.parts import part
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.isolation import isolated
from lmexp.parts.part import Part
from lmexp.settings.spec import RunSpec
from lmexp.store.records import Metrics, Row

SLOTS = {"sgd": (), "adamw": ("mean", "square")}  # what each optimizer keeps for a parameter
ADAM_EPS, CLIP_EPS = 1e-8, 1e-6
Numbers = dict[str, Array]  # for each step: "batch_loss", and whatever else the loss gives
Measure = Callable[[], dict[str, float]]


class Engine(Protocol):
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


# From progress (0 after the warm-up, 1 at the end) to a share of the peak rate.
SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "step": lambda progress: np.where(progress < 0.5, 1.0, 0.1),
    "constant": np.ones_like,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
}


@cache
def _theirs(own: Part, warmup: float) -> Callable[[Array], Array]:
    with isolated():
        function = own.load(warmup=warmup)

    def shares(progress: Array) -> Array:
        with blamed(own.source):
            found = np.array([float(function(point)) for point in progress.tolist()])
        if not ((found >= 0) & np.isfinite(found)).all():
            raise PartError(f"{own.source.path} must return a share of lr: a number, 0 or above.")
        return found

    return shares


def lr_share(spec: RunSpec, steps: Array) -> Array:
    """At each of these steps, counted from 0. A file that asks for `warmup` does its own."""
    own = part.of(spec, "schedule")
    warm = 0 if own and own.takes("warmup") else int(spec.warmup * spec.steps)
    progress = np.maximum(steps - warm, 0) / (spec.steps - warm)
    schedule = _theirs(own, spec.warmup) if own else SCHEDULES[spec.schedule]
    return np.where(steps < warm, (steps + 1) / max(warm, 1), schedule(progress))
