"""Which engine trains a run, and which runs train as one stack."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import psutil

from lmexp.data.dataset import Dataset
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.models.family import Weights
from lmexp.models.mlp.family import MlpSpec
from lmexp.parts.loading import PartError
from lmexp.settings.spec import RunSpec
from lmexp.terminal import listed, say_once
from lmexp.training.engine import Engine
from lmexp.training.engines.mlp import parity
from lmexp.training.schedules import lr_share

MAX_STACK = 512
_TRIAL: dict[str, Any] = {"seed": 0, "lr": 0.01, "steps": 10, "evals": 1, "init_from": None}


@dataclass(frozen=True)
class Setup:
    """All that is needed to start a run."""

    engine: str
    spec: RunSpec
    data: Dataset
    device: str = "cpu"
    initial: Weights | None = None  # from init_from
    heed: Callable[[], None] = lambda: None  # it raises to cut a slow evaluation short

    def but(self, **changes: object) -> "Setup":
        return replace(self, spec=self.spec.but(**changes))

    def start(self, state: Weights | None = None) -> Engine:
        """A fresh engine, or one that goes on from this state."""
        engine: Any
        if self.engine == "fused" and isinstance(self.spec, MlpSpec):
            from lmexp.training.engines.mlp.fused.engine import Fused

            engine = Fused(self.spec, self.data)
        else:
            from lmexp.training.engines.mlp.reference import Reference
            from lmexp.training.engines.module import ModuleEngine

            kind = Reference if isinstance(self.spec, MlpSpec) else ModuleEngine
            engine = kind(self.spec, self.data, self.device)
            engine.network.heed = self.heed
        if state := state or self.initial:
            engine.load(state)
        return engine


def stack_of(engines: Sequence[Any]) -> Any:
    from lmexp.training.engines.stacked import Stack

    return Stack(engines)


def validate(spec: RunSpec, data: Dataset) -> None:
    """Refuse what no engine can run, or the engine asked for by name cannot."""
    profile, total = families.profile(spec, data.vocab), psutil.virtual_memory().total
    if profile.bytes > total:
        raise LmexpError(
            f"The model is too large for memory: {profile.n_params:,} parameters at "
            f"batch_size={spec.batch_size} need about {profile.bytes / 1e9:,.0f} GB, and there "
            f"are {total / 1e9:.0f} GB. Lower the model's sizes or batch_size."
        )
    if any(part.kind != "model" for part in spec.parts):
        _try_parts(spec.but(**_TRIAL), data)
    if spec.engine in ("fused", "stacked") and (reason := _lacks(spec.engine, spec)):
        raise LmexpError(f"engine={spec.engine} {reason}. Use engine=auto or engine=reference.")


@lru_cache(maxsize=256)
def _try_parts(spec: RunSpec, data: Dataset) -> None:
    """Faults show before anything trains, and so does state that a checkpoint would miss."""
    lr_share(spec.but(steps=100), np.arange(100))
    if paths := [part.source.path for part in spec.parts if part.kind in ("optimizer", "loss")]:
        setup, rates = Setup("reference", spec, data), np.full(2, 1e-4)
        (first := setup.start()).advance(0, rates)
        resumed = setup.start(first.state())
        for engine in (first, resumed):
            engine.advance(2, rates)
        if not _alike(first.state(), resumed.state(), 0):
            raise PartError(
                f"With {listed(paths)}, a run would not go on the same from a checkpoint. Keep "
                "all that changes in the optimizer's state, or in a buffer of the model."
            )


def _alike(found: Weights, expected: Weights, tolerance: float) -> bool:
    pairs = ((found[name].astype(float), value.astype(float)) for name, value in expected.items())
    return not any(np.linalg.norm(a - b) > tolerance * (np.linalg.norm(b) + 1e-3) for a, b in pairs)


def _lacks(engine: str, spec: RunSpec) -> str | None:
    if engine == "fused":
        return parity.lacks(spec)
    alone = [
        f"{p.kind}={getattr(spec, p.kind)}" for p in spec.parts if p.kind in ("optimizer", "loss")
    ]
    alone += ["the finder"] if spec.task == "lr_find" or spec.lr == "auto" else []
    return f"does not support {alone[0]}" if alone else None


@lru_cache(maxsize=256)
def _unstackable(spec: RunSpec, data: Dataset) -> str | None:
    """Under vmap, a tensor that is no buffer would silently be the first run's for all."""
    setups = [Setup("reference", spec.but(seed=seed), data) for seed in (0, 1)]
    alone, members = ([setup.start() for setup in setups] for _ in range(2))
    rates = np.full((2, 3), 0.05 if spec.optimizer == "sgd" else 1e-4)
    try:
        losses = stack_of(members).advance(0, rates)
    except Exception as error:
        return f"cannot record its step ({str(error).strip().partition(chr(10))[0][:90]})"
    for engine, member, found in zip(alone, members, losses, strict=True):
        expected = engine.advance(0, rates[0]) | engine.state()
        if not _alike(found | member.state(), expected, 1e-3):
            return "would give other results; is every tensor a parameter or a buffer?"
    return None


def choose(spec: RunSpec, data: Dataset, device: str) -> str:
    fast: str = spec.engine
    if fast == "auto" and spec.model == "mlp":
        fast = "fused" if device == "cpu" else "stacked"
    if fast in ("auto", "reference"):
        return "reference"
    reason = _lacks(fast, spec)
    if not reason and fast == "fused":
        reason = parity.mismatch(spec)
    elif not reason:
        reason = _unstackable(spec.but(**_TRIAL, weight_decay=float(spec.weight_decay > 0)), data)
    if reason and spec.engine == fast:
        raise LmexpError(f"engine={fast} {reason}. Use engine=auto or engine=reference.")
    if reason:
        say_once(f"Using the slower reference engine: {fast} {reason}.")
    return "reference" if reason else fast


def largest_stack(workers: int) -> int:
    """Each run of a stack holds a lock file open, and macOS allows a process 256 files."""
    if sys.platform == "win32":
        return MAX_STACK
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(MAX_STACK, max(1, allowed * 3 // 4 // workers)) if allowed > 0 else MAX_STACK
