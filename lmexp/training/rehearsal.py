"""Tries a user's optimizer, schedule and loss for a few steps, so that faults show at once."""

from functools import lru_cache

import numpy as np

from lmexp.data.dataset import Dataset
from lmexp.parts import part
from lmexp.parts.blame import PartError
from lmexp.settings.spec import RunSpec
from lmexp.training.schedules import lr_share
from lmexp.training.setup import Setup

SCHEDULE_STEPS = 100
RATES = np.full(2, 1e-4)


def shortened(spec: RunSpec) -> RunSpec:
    """Return a short run that stands for all which differ from this one in seed, rate or length."""
    return spec.but(seed=0, lr=0.01, steps=10, evals=1, init_from=None)


def rehearse_parts(spec: RunSpec, data: Dataset) -> None:
    """Raise PartError if one of the run's parts cannot be trained with."""
    if any(file_part.kind != "model" for file_part in spec.parts):
        _rehearse(shortened(spec), data)


@lru_cache(maxsize=256)
def _rehearse(spec: RunSpec, data: Dataset) -> None:
    lr_share(spec.but(steps=SCHEDULE_STEPS), np.arange(SCHEDULE_STEPS))
    if not part.of(spec, "optimizer") and not part.of(spec, "loss"):
        return
    setup = Setup("reference", spec, data)
    engine = setup.plain_engine()
    if engine.is_schedule_free:
        _refuse_step_schedule(spec)
        _refuse_stale_statistics(setup)
    engine.advance(0, RATES)
    resumed = setup.start(engine.state())
    resumed.advance(len(RATES), RATES)


def _refuse_step_schedule(spec: RunSpec) -> None:
    """Refuse lmexp's default schedule, if the optimizer's file has not replaced it in time."""
    optimizer_part = part.of(spec, "optimizer")
    assert optimizer_part
    has_the_default = spec.schedule == "step" and "schedule" not in optimizer_part.defaults()
    if has_the_default and spec.task == "train":
        raise PartError(
            f"{optimizer_part.source.path} makes a schedule-free optimizer, which the default "
            "schedule=step would hold back. Give schedule=constant."
        )


def _refuse_stale_statistics(setup: Setup) -> None:
    """Refuse a model with running statistics that cannot be measured at the scored weights."""
    from lmexp.training.engines.batch_norm import other_statistics
    from lmexp.training.engines.tensors import arrays

    if setup.spec.model == "mlp":  # its engine measures them all
        return
    engine = setup.plain_engine()
    before = arrays(other_statistics(engine.module))
    engine.advance(0, RATES)
    for name, after in arrays(other_statistics(engine.module)).items():
        if name not in before or not np.array_equal(before[name], after, equal_nan=True):
            raise PartError(
                f"{engine.source.path} updates {name} as it trains, and the schedule-free "
                f"optimizer={setup.spec.optimizer} is scored at other weights than it trains. "
                "lmexp can measure only torch's BatchNorm layers again. Use those, or if it is "
                "a counter, make it an integer."
            )
