"""Tries a user's optimizer, schedule and loss for a few steps, so that faults show at once."""

from functools import lru_cache

import numpy as np
from safetensors.numpy import save as pack

from lmexp.data.dataset import Dataset
from lmexp.parts.blame import PartError
from lmexp.settings.spec import RunSpec
from lmexp.training.schedules import lr_share
from lmexp.training.setup import Setup
from lmexp.wording import listed

SCHEDULE_STEPS = 100


def shortened(spec: RunSpec) -> RunSpec:
    """Return a short run that stands for all which differ from this one in seed, rate or length."""
    return spec.but(seed=0, lr=0.01, steps=10, evals=1, init_from=None)


def rehearse_parts(spec: RunSpec, data: Dataset) -> None:
    """Raise PartError if one of the run's parts cannot be trained with."""
    if any(part.kind != "model" for part in spec.parts):
        _rehearse(shortened(spec), data)


@lru_cache(maxsize=256)
def _rehearse(spec: RunSpec, data: Dataset) -> None:
    lr_share(spec.but(steps=SCHEDULE_STEPS), np.arange(SCHEDULE_STEPS))
    paths = [part.source.path for part in spec.parts if part.kind in ("optimizer", "loss")]
    if not paths:
        return
    setup = Setup("reference", spec, data)
    rates = np.full(2, 1e-4)
    original = setup.start()
    original.advance(0, rates)
    resumed = setup.start(original.state())
    original.advance(2, rates)
    resumed.advance(2, rates)
    if pack(original.state()) != pack(resumed.state()):
        raise PartError(
            f"With {listed(paths)}, a run would not go on the same from a checkpoint. Keep "
            "all that changes in the optimizer's state, or in a buffer of the model."
        )
