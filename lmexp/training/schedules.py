"""The share of `lr` at each step, by a schedule that is built in or by the user's."""

from collections.abc import Callable
from functools import cache

import numpy as np

from lmexp.data.dataset import Array
from lmexp.parts import part
from lmexp.parts.isolation import isolated
from lmexp.parts.loading import PartError, blamed
from lmexp.parts.part import Part
from lmexp.settings.spec import RunSpec

# From progress (0 after the warm-up, 1 at the end) to a share of the peak rate.
SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "step": lambda progress: np.where(progress < 0.5, 1.0, 0.1),
    "constant": np.ones_like,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
}


def spread(steps: int, points: int) -> list[int]:
    """Evenly spaced steps, of which the last is the run's last."""
    return sorted({-(-steps * i // points) for i in range(1, points + 1)})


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
