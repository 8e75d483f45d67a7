"""Estimates what a run will cost, for planning and for progress. Nothing here changes a result."""

from typing import NamedTuple

from lmexp.models import families
from lmexp.settings.spec import RunSpec
from lmexp.training.finder import TRIAL_RUNS


class Speed(NamedTuple):
    overhead_seconds: float  # of a step, whatever its size
    flops_a_second: float


SPEEDS = {
    "fused": Speed(3e-6, 60e9),
    "stacked": Speed(2e-4, 40e9),
    "reference": Speed(5e-4, 30e9),
}
THREAD_FLOPS = {"fused": 4e7, "reference": 2.5e8}  # the least share of a step that repays a thread
MOST_THREADS = 16


def finder_steps(spec: RunSpec) -> int:
    """Return the most steps that a run spends on finding a rate."""
    range_test_steps = spec.finder.steps * spec.finder.repeats
    if spec.task == "lr_find":
        return range_test_steps
    if spec.lr == "auto":
        return range_test_steps + TRIAL_RUNS * spec.steps
    return 0


def total_steps(spec: RunSpec) -> int:
    """Return the steps of the finder and of every fold."""
    training_steps = spec.steps * spec.data.folds if spec.task == "train" else 0
    return finder_steps(spec) + training_steps


def step_seconds(spec: RunSpec, vocab: int, engine: str | None = None, runs: int = 1) -> float:
    """Estimate one step of `runs` runs on one CPU core, by default on their usual engine."""
    speed = SPEEDS[engine or _usual_engine(spec)]
    flops = runs * families.profile(spec, vocab).step_flops
    return speed.overhead_seconds + flops / speed.flops_a_second


def most_threads(spec: RunSpec, vocab: int, engine: str) -> int:
    """Return how many threads a step of this run could keep busy."""
    if engine not in THREAD_FLOPS:
        return 1
    flops = families.profile(spec, vocab).step_flops
    return min(MOST_THREADS, int(flops // THREAD_FLOPS[engine]))


def _usual_engine(spec: RunSpec) -> str:
    needs_torch = any(part.kind != "schedule" for part in spec.parts)
    if spec.engine in ("auto", "fused") and not needs_torch:
        return "fused"
    return "reference"
