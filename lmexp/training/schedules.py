"""The share of the peak learning rate that each step uses."""

from collections.abc import Callable
from functools import cache

import numpy as np

from lmexp.data.dataset import Array
from lmexp.parts import part
from lmexp.parts.blame import PartError, blamed
from lmexp.parts.isolation import isolated
from lmexp.parts.part import Part
from lmexp.settings.spec import RunSpec

# A schedule takes progress (0 after the warm-up, 1 at the end) to a share of the peak rate.
Schedule = Callable[[Array], Array]
SCHEDULES: dict[str, Schedule] = {
    "step": lambda progress: np.where(progress < 0.5, 1.0, 0.1),
    "constant": np.ones_like,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
}


def lr_share(spec: RunSpec, steps: Array) -> Array:
    """Return the share of the peak rate at each of these steps, which are counted from 0."""
    warmup_steps = int(spec.warmup * spec.steps)
    schedule_part = part.of(spec, "schedule")
    if schedule_part:
        schedule = _load(schedule_part, spec.warmup)
        if schedule_part.takes("warmup"):  # the file does its own warm-up
            warmup_steps = 0
    else:
        schedule = SCHEDULES[spec.schedule]
    progress = np.maximum(steps - warmup_steps, 0) / (spec.steps - warmup_steps)
    warmup_shares = (steps + 1) / max(warmup_steps, 1)
    return np.where(steps < warmup_steps, warmup_shares, schedule(progress))


@cache
def _load(schedule_part: Part, warmup: float) -> Schedule:
    with isolated():
        function = schedule_part.load(warmup=warmup)

    def schedule(progress: Array) -> Array:
        with blamed(schedule_part.source):
            shares = np.array([float(function(point)) for point in progress.tolist()])
        if not np.isfinite(shares).all() or (shares < 0).any():
            path = schedule_part.source.path
            raise PartError(f"{path} must return a share of lr: a number, 0 or above.")
        return shares

    return schedule


def spread(steps: int, points: int) -> list[int]:
    """Return up to `points` evenly spaced steps, of which the last is the run's last."""
    rounded_up = {(steps * i + points - 1) // points for i in range(1, points + 1)}
    return sorted(rounded_up)
