"""Learning-rate schedules. A new one is a line in SCHEDULES and a file in conf/schedule."""

from collections.abc import Callable

import numpy as np

from lmexp.data.dataset import Array
from lmexp.spec import RunSpec

# From progress (0 after the warm-up, 1 at the end) to a share of the peak rate.
SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "step": lambda progress: np.where(progress < 0.5, 1.0, 0.1),
    "constant": np.ones_like,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
}


def lr_share(spec: RunSpec, steps: Array) -> Array:
    """The share of `lr` used at each of these steps, counted from 0."""
    warm = int(spec.warmup * spec.steps)
    progress = np.maximum(steps - warm, 0) / (spec.steps - warm)
    return np.where(steps < warm, (steps + 1) / max(warm, 1), SCHEDULES[spec.schedule](progress))
