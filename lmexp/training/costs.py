"""Rough costs, for ordering jobs and showing progress, and the device that a run gets."""

import math

import psutil

from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.settings.spec import RunSpec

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
