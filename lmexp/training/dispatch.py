"""Which engine and device trains a run, at roughly what cost, and in which stack."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import psutil

from lmexp.data.dataset import Dataset
from lmexp.models import families
from lmexp.models.family import Weights
from lmexp.models.mlp.family import MlpSpec
from lmexp.parts.loading import PartError
from lmexp.parts.part import of
from lmexp.settings.spec import RunSpec
from lmexp.terminal import LmexpError, listed, say_once
from lmexp.training.engine import Engine
from lmexp.training.engines.mlp import parity
from lmexp.training.schedules import lr_share

TRIAL_RUNS = 2  # the compute that lr=auto spends on short trainings, in whole runs
THREAD_FLOPS = {"fused": 4e7, "reference": 2.5e8}  # the least share of a step that repays a thread


def most_threads(step_flops: int, engine: str) -> int:
    return max(1, min(16, int(step_flops // THREAD_FLOPS.get(engine, math.inf))))


def finder_steps(spec: RunSpec) -> int:
    range_test = spec.finder.steps * spec.finder.repeats
    if spec.task == "lr_find":
        return range_test
    return range_test + TRIAL_RUNS * spec.steps if spec.lr == "auto" else 0


def total_steps(spec: RunSpec) -> int:
    training = spec.steps * spec.data.folds if spec.task == "train" else 0
    return finder_steps(spec) + training


def _is_fused(spec: RunSpec) -> bool:
    return spec.engine in ("auto", "fused") and all(p.kind == "schedule" for p in spec.parts)


def step_seconds(spec: RunSpec, vocab: int, engine: str | None = None, runs: int = 1) -> float:
    """On one CPU core; by default with the engine that the family usually gets."""
    flops = runs * families.profile(spec, vocab).step_flops
    usual = "fused" if _is_fused(spec) else "reference"
    return 3e-6 + flops / 60e9 if (engine or usual) == "fused" else 5e-4 + flops / 30e9


def resolve(device: str) -> str:
    """`auto` stays on the CPU, because the GPU's speed has not been measured."""
    if device in ("auto", "cpu"):
        return "cpu"
    import torch

    if int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise LmexpError(
            f"device={device} is not available: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. Use device=auto, or install a CUDA build of torch."
        )
    return device


def free_memory(device: str) -> int:
    if device == "cpu":
        return psutil.virtual_memory().available
    import torch

    return torch.cuda.mem_get_info(device)[0]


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
    alone = [f"{kind}={getattr(spec, kind)}" for kind in ("optimizer", "loss") if of(spec, kind)]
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
