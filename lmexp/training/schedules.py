"""The share of the peak learning rate that each step uses."""

from collections.abc import Callable
from functools import lru_cache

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
    schedule_part = part.of(spec, "schedule")
    if schedule_part:
        return _shares_from_file(schedule_part, spec.warmup, spec.steps)[steps]
    return _shares(SCHEDULES[spec.schedule], steps, spec.warmup, spec.steps)


def _shares(schedule: Schedule, steps: Array, warmup: float, total_steps: int) -> Array:
    warmup_steps = int(warmup * total_steps)
    progress = np.maximum(steps - warmup_steps, 0) / (total_steps - warmup_steps)
    warmup_shares = (steps + 1) / max(warmup_steps, 1)
    return np.where(steps < warmup_steps, warmup_shares, schedule(progress))


@lru_cache(maxsize=16)
def _shares_from_file(schedule_part: Part, warmup: float, total_steps: int) -> Array:
    """Return the share for every step of a run.

    The file is loaded afresh and called once for each step, in order. So even a schedule that
    counts its calls or draws random numbers is the same in every run, and after a checkpoint.
    """
    with isolated(), blamed(schedule_part.source):
        function = schedule_part.load(warmup=warmup)

        def schedule(progress: Array) -> Array:
            return np.fromiter((float(function(float(point))) for point in progress), float)

        # A file that asks for `warmup` does its own.
        added_warmup = 0.0 if schedule_part.takes("warmup") else warmup
        shares = _shares(schedule, np.arange(total_steps), added_warmup, total_steps)
    if not np.isfinite(shares).all() or (shares < 0).any():
        path = schedule_part.source.path
        raise PartError(f"{path} must return a share of lr: a number, 0 or above.")
    return shares


def spread(steps: int, points: int) -> list[int]:
    """Return up to `points` evenly spaced steps, of which the last is the run's last."""
    rounded_up = {(steps * i + points - 1) // points for i in range(1, points + 1)}
    return sorted(rounded_up)
