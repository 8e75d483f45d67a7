"""Tries a user's optimizer, schedule and loss for a few steps, so that faults show at once."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.models.family import Weights
from lmexp.parts import part
from lmexp.parts.blame import PartError
from lmexp.settings.spec import RunSpec
from lmexp.training.schedules import lr_share
from lmexp.training.setup import Setup

if TYPE_CHECKING:
    from lmexp.training.engines.file_optimizer import FileOptimizer
    from lmexp.training.engines.module import ModuleEngine

SCHEDULE_STEPS = 100
RATES = np.full(2, 1e-4)


def shortened(spec: RunSpec) -> RunSpec:
    """Return a short run that stands for all which differ from this one in seed, rate or length."""
    return spec.but(seed=0, lr=0.01, steps=10, evals=1, init_from=None)


def rehearse_parts(spec: RunSpec, data: Dataset) -> None:
    """Raise PartError if one of the run's parts cannot be trained with."""
    if any(file_part.kind != "model" for file_part in spec.parts):
        _rehearse(shortened(spec), data)
    rate_varies = spec.schedule != "constant" or spec.warmup
    uses_the_finder = spec.task == "lr_find" or spec.lr == "auto"
    if part.of(spec, "optimizer") and (rate_varies or uses_the_finder):
        _refuse_ignored_rate(Setup("reference", shortened(spec), data))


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


@lru_cache(maxsize=256)
def _refuse_ignored_rate(setup: Setup) -> None:
    """Refuse to vary the rate for an optimizer that steps the same at any rate."""
    from torch.optim import Rprop

    from lmexp.training.engines.tensors import arrays

    slow = setup.but(weight_decay=0).plain_engine()
    if any(isinstance(each, Rprop) for each in _file_optimizer(slow).optimizers):
        return  # by its definition, only its first step depends on lr
    fast = setup.but(weight_decay=0).plain_engine()
    before = arrays(slow.trained)
    slow.advance(0, np.array([1e-4, 1e-4, 1e-4]))
    fast.advance(0, np.array([1e-4, 1e-2, 1e-2]))  # ASGD takes up a new rate one step late
    after = arrays(slow.trained)
    if _are_equal(after, arrays(fast.trained)) and not _are_equal(before, after):
        raise PartError(
            f"optimizer={setup.spec.optimizer} ignores a change of its groups' lr, so it "
            'cannot follow a schedule or the finder. Read group["lr"] in step(), or give '
            "schedule=constant, warmup=0 and a number for lr."
        )


def _are_equal(a: Weights, b: Weights) -> bool:
    return all(np.array_equal(a[name], b[name]) for name in a)


def refuse_false_zero_decay(specs: Sequence[RunSpec]) -> None:
    """Refuse to compare weight_decay=0 with others, if an optimizer then decays by itself."""
    with_decay = {spec.optimizer for spec in specs if spec.weight_decay}
    for spec in specs:
        optimizer_part = part.of(spec, "optimizer")
        if not optimizer_part or spec.weight_decay or spec.optimizer not in with_decay:
            continue
        if decay := _hidden_decay(shortened(spec)):
            raise PartError(
                f"{optimizer_part.source.path} decays the weights by {decay:g} even at "
                "weight_decay=0, so that value cannot be compared with others. Take weight_decay "
                "as an argument in the file, and pass it to the optimizer."
            )


@lru_cache(maxsize=256)
def _hidden_decay(spec: RunSpec) -> float:
    engine = Setup("reference", spec, load(spec.data)).plain_engine()
    return _file_optimizer(engine).hidden_decay


def _file_optimizer(engine: "ModuleEngine") -> "FileOptimizer":
    from lmexp.training.engines.file_optimizer import FileOptimizer

    assert isinstance(engine.optimizer, FileOptimizer)
    return engine.optimizer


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
