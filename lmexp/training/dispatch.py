"""Which engine and device trains a run, at roughly what cost, and in which stack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from safetensors.numpy import save as pack

from lmexp import machine
from lmexp.data.dataset import Dataset
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.models.family import Weights
from lmexp.parts.blame import PartError
from lmexp.parts.part import of
from lmexp.settings.mlp import MlpSpec
from lmexp.settings.spec import RunSpec
from lmexp.terminal import say_once
from lmexp.training.engine import Engine, lr_share
from lmexp.training.engines.mlp import parity
from lmexp.wording import listed

TRIAL_RUNS = 2  # the compute that lr=auto spends on short trainings, in whole runs
SPEEDS = {"fused": (3e-6, 60e9), "stacked": (2e-4, 40e9), "reference": (5e-4, 30e9)}  # s, FLOP/s


def finder_steps(spec: RunSpec) -> int:
    range_test = spec.finder.steps * spec.finder.repeats
    if spec.task == "lr_find":
        return range_test
    return range_test + TRIAL_RUNS * spec.steps if spec.lr == "auto" else 0


def total_steps(spec: RunSpec) -> int:
    training = spec.steps * spec.data.folds if spec.task == "train" else 0
    return finder_steps(spec) + training


def step_seconds(spec: RunSpec, vocab: int, engine: str | None = None, runs: int = 1) -> float:
    """On one CPU core; by default with the engine that the family usually gets."""
    flops = runs * families.profile(spec, vocab).step_flops
    fused = spec.engine in ("auto", "fused") and all(p.kind == "schedule" for p in spec.parts)
    overhead, rate = SPEEDS[engine or ("fused" if fused else "reference")]
    return overhead + flops / rate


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
        return machine.free_memory()
    import torch

    return torch.cuda.mem_get_info(device)[0]


_TRIAL: dict[str, Any] = {"seed": 0, "lr": 0.01, "steps": 10, "evals": 1, "init_from": None}


@dataclass(frozen=True)
class Setup:
    engine: str
    spec: RunSpec
    data: Dataset
    device: str = "cpu"
    initial: Weights | None = None  # from init_from
    heed: Callable[[], None] = lambda: None  # it raises to cut a slow evaluation short

    def but(self, **changes: object) -> "Setup":
        return replace(self, spec=self.spec.but(**changes))

    def stack(self, engines: Sequence[Any]) -> Any:
        if self.engine != "stacked":
            return None
        from lmexp.training.engines.stacked import Stack

        return Stack(engines)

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
            engine.heed = self.heed
        if state := state or self.initial:
            engine.load(state)
        return engine


def validate(spec: RunSpec, data: Dataset) -> None:
    """Refuse what no engine can run, or the engine asked for by name cannot."""
    profile, total = families.profile(spec, data.vocab), machine.memory()
    if profile.bytes > total:
        raise LmexpError(
            f"The model is too large for memory: {profile.n_params:,} parameters at "
            f"batch_size={spec.batch_size} need about {profile.bytes / 1e9:,.1f} GB, and there "
            f"are {total / 1e9:.1f} GB. Lower the model's sizes or batch_size."
        )
    if any(part.kind != "model" for part in spec.parts):
        _try_parts(spec.but(**_TRIAL), data)
    if spec.engine in ("fused", "stacked") and _lacks(spec.engine, spec):
        choose(spec, data, "cpu")  # which explains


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
        if pack(first.state()) != pack(resumed.state()):
            raise PartError(
                f"With {listed(paths)}, a run would not go on the same from a checkpoint. Keep "
                "all that changes in the optimizer's state, or in a buffer of the model."
            )


def _lacks(engine: str, spec: RunSpec) -> str | None:
    if engine == "fused":
        return parity.lacks(spec)
    alone = [f"{kind}={getattr(spec, kind)}" for kind in ("optimizer", "loss") if of(spec, kind)]
    alone += ["the finder"] if spec.task == "lr_find" or spec.lr == "auto" else []
    return f"does not support {alone[0]}" if alone else None


@lru_cache(maxsize=1024)
def _unstackable(spec: RunSpec, data: Dataset, seed: int) -> str | None:
    """Why a run with this seed cannot share a stack."""
    from lmexp.training.engines import stacked

    def start(seed: int) -> Any:
        return Setup("reference", spec.but(seed=seed), data).start()

    if not seed:
        return stacked.mismatch(start)
    same = stacked.hidden_state(start(seed)) == stacked.hidden_state(start(0))
    return _unstackable(spec, data, 0) or (None if same else stacked.HIDDEN)


def choose(spec: RunSpec, data: Dataset, device: str, stack: bool = False) -> str:
    """With `stack`, engine=auto may stack a run that the fused engine cannot train."""
    fast: str = spec.engine
    if fast == "auto" and spec.model == "mlp":
        fast = "fused" if device == "cpu" else "stacked"
    elif fast == "auto" and stack:
        fast = "stacked"
    if fast in ("auto", "reference"):
        return "reference"
    reason = _lacks(fast, spec)
    if not reason and fast == "fused":
        reason = parity.mismatch(spec)
    elif not reason:
        trial = spec.but(**_TRIAL, optimizer="sgd", weight_decay=0, grad_clip=1)
        reason = _unstackable(trial, data, spec.seed)
    if reason and spec.engine == fast:
        raise LmexpError(f"engine={fast} {reason}. Use engine=auto or engine=reference.")
    if reason:
        say_once(f"model={spec.model} uses the slower reference engine: {fast} {reason}.")
    return "reference" if reason else fast
