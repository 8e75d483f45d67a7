"""Learning-rate schedules. A new one is a line in SCHEDULES and a file in conf/schedule."""

from collections.abc import Callable

import numpy as np

from lmexp.data.dataset import Array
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


def lr_share(spec: RunSpec, steps: Array) -> Array:
    """The share of `lr` used at each of these steps, counted from 0."""
    warm = int(spec.warmup * spec.steps)
    progress = np.maximum(steps - warm, 0) / (spec.steps - warm)
    return np.where(steps < warm, (steps + 1) / max(warm, 1), SCHEDULES[spec.schedule](progress))
