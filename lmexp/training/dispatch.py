"""Which engine trains a run: one of the MLP's three, or the one for torch modules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import psutil

from lmexp.data.dataset import Dataset
from lmexp.errors import LmexpError, unknown
from lmexp.models import families
from lmexp.models.family import FileSpec, Weights
from lmexp.models.mlp.family import MlpSpec
from lmexp.settings.spec import RunSpec
from lmexp.training import costs
from lmexp.training.engine import Engine
from lmexp.training.engines.mlp import base, placement
from lmexp.training.optimizers import OPTIMIZERS
from lmexp.training.schedules import SCHEDULES


def validate(spec: RunSpec, vocab: int) -> None:
    """Refuse what no engine can run, or the engine asked for by name cannot."""
    if spec.optimizer not in OPTIMIZERS:
        raise unknown("optimizer", spec.optimizer, OPTIMIZERS)
    if spec.schedule not in SCHEDULES:
        raise unknown("schedule", spec.schedule, SCHEDULES)
    profile, total = families.profile(spec, vocab), psutil.virtual_memory().total
    if profile.bytes > total:
        raise LmexpError(
            f"The model is too large for memory: {profile.n_params:,} parameters at "
            f"batch_size={spec.batch_size} need about {profile.bytes / 1e9:,.0f} GB, and there "
            f"are {total / 1e9:.0f} GB. Lower the model's sizes or batch_size."
        )
    if spec.engine in placement.SUPPORTED and (reason := placement.lacks(spec.engine, spec)):
        raise LmexpError(f"engine={spec.engine} {reason}. Use engine=auto or engine=reference.")


def assign(specs: Sequence[RunSpec], vocab: int, workers: int) -> list[costs.Assignment]:
    mlps = {i: spec for i, spec in enumerate(specs) if isinstance(spec, MlpSpec)}
    found = placement.assign(mlps, vocab, workers)
    for i, spec in enumerate(specs):
        if i not in mlps:
            device = costs.resolve(spec.device)
            seconds = costs.core_seconds(spec, vocab, "reference")
            memory = families.profile(spec, vocab).bytes
            found.append(costs.Assignment([i], "reference", device, seconds, memory))
    return found


@dataclass(frozen=True)
class Setup:
    """All that is needed to start these runs."""

    engine: str
    specs: Sequence[RunSpec]
    data: Dataset
    device: str = "cpu"
    initial: Weights | None = None  # from init_from
    heed: Callable[[], None] = lambda: None  # it raises to cut a slow evaluation short

    def but(self, **changes: object) -> "Setup":
        return replace(self, specs=[spec.but(**changes) for spec in self.specs])

    def start(self, states: list[Weights] | None = None) -> Engine:
        """A fresh engine, or one that goes on from these states."""
        engine: Engine
        if isinstance(self.specs[0], FileSpec):
            from lmexp.training.engines.module import ModuleEngine

            engine = ModuleEngine(self.specs[0], self.data, self.device)
            engine.network.heed = self.heed
            if states:
                engine.load(states[0])
        else:
            mlps = [spec for spec in self.specs if isinstance(spec, MlpSpec)]
            engine = base.create(self.engine, mlps, self.data, self.device, states)
        if self.initial and not states:
            engine.load(self.initial)
        return engine
