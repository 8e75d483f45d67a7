"""Group a batch's jobs into tasks: a lone run, or a stack of runs that train as one model."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from lmexp.data.splits import load
from lmexp.execution.jobs import TrainingJob
from lmexp.models import families
from lmexp.models.family import Profile
from lmexp.settings.spec import RunSpec
from lmexp.training import cost, dispatch

# engine=auto stacks a run whose step is small, if it repays the recording of each shape of batch.
STACKED_FLOPS = 4e7
STACKED_STEPS = 200
MAX_CPU_STACK = 16  # a larger one only overflows the cache
MAX_GPU_STACK = 512


@dataclass(frozen=True)
class Task:
    """What one worker trains at a time."""

    jobs: list[TrainingJob]
    engine: str
    device: str
    seconds: float  # an estimate
    memory: int  # in bytes, outside any GPU


class Capacity(NamedTuple):
    """The workers that the jobs of one shape can count on."""

    workers: int  # in all, which share the memory
    lanes: int  # the workers that these jobs have to themselves
    head_start: float  # the seconds by which the first lane starts before the others


def plan(
    jobs: Sequence[TrainingJob], workers: int, head_start: float = 0, may_stack: bool = True
) -> list[Task]:
    """Return the tasks, longest first, so that no core is left with a long run at the end.

    Without `may_stack`, engine=auto trains every model from a file alone.
    """
    by_shape: dict[RunSpec, list[TrainingJob]] = defaultdict(list)
    for job in jobs:
        by_shape[_shape(job.spec)].append(job)
    capacity = Capacity(workers, math.ceil(workers / len(by_shape)), head_start)
    tasks = []
    for group in by_shape.values():
        tasks += _tasks(group, capacity, may_stack)
    return sorted(tasks, key=lambda task: -task.seconds)


def _profile(spec: RunSpec) -> Profile:
    return families.profile(spec, load(spec.data).vocab)


def _shape(spec: RunSpec) -> RunSpec:
    """Blank the settings in which the runs of one stack may differ."""
    rate = "auto" if spec.lr == "auto" else 0
    shape = spec.but(lr=rate, weight_decay=0)
    if _profile(shape).sequence:  # its batches have other shapes under another seed
        return shape
    return shape.but(seed=0)


def _tasks(jobs: list[TrainingJob], capacity: Capacity, may_stack: bool) -> list[Task]:
    """Return the tasks for jobs of one shape."""
    spec = jobs[0].spec
    data = load(spec.data)
    device = dispatch.resolve(spec.device)
    wants_stack = may_stack and _stacking_pays(spec, len(jobs), capacity.lanes)

    tasks = []
    stackable = []
    for job in jobs:
        engine = dispatch.choose(job.spec, data, device, wants_stack)
        if engine == "stacked":
            stackable.append(job)
        else:
            tasks.append(_task([job], engine, device))
    for stack in _stacks(stackable, device, capacity):
        tasks.append(_task(stack, "stacked", device))
    return tasks


def _stacking_pays(spec: RunSpec, runs: int, lanes: int) -> bool:
    profile = _profile(spec)
    if profile.step_flops >= STACKED_FLOPS:
        return False
    if not profile.sequence:
        return spec.steps >= STACKED_STEPS
    if runs <= lanes:  # each would be alone in its stack, and not repay its recordings
        return False
    data = load(spec.data)
    batch_shapes = 1 if data.is_text else int(data.position.max()) // 2
    return spec.steps >= STACKED_STEPS * batch_shapes


def _stacks(jobs: list[TrainingJob], device: str, capacity: Capacity) -> list[list[TrainingJob]]:
    """Split the jobs into enough stacks to fill the lanes and to fit the machine."""
    if not jobs:
        return []
    largest = _largest_stack(jobs[0].spec, device, capacity.workers)
    needed_to_fit = math.ceil(len(jobs) / largest)
    count = max(needed_to_fit, min(capacity.lanes, len(jobs)))

    # The first stack also takes the runs that it can train before the other lanes have started.
    seconds_a_run = _task(jobs, "stacked", device).seconds / len(jobs)
    extra = int(capacity.head_start / seconds_a_run) if needed_to_fit == 1 else 0
    shared = max(0, len(jobs) - extra)
    stops = [len(jobs) - shared * later // count for later in reversed(range(count))]

    by_seed = sorted(jobs, key=lambda job: job.spec.seed)
    return [by_seed[start:stop] for start, stop in pairwise([0, *stops]) if stop > start]


def _largest_stack(spec: RunSpec, device: str, workers: int) -> int:
    by_speed = MAX_CPU_STACK if device == "cpu" else MAX_GPU_STACK
    by_files = _open_files() // workers
    by_memory = dispatch.free_memory(device) // (2 * workers * _profile(spec).bytes)
    return max(1, min(by_speed, by_files, by_memory))


def _open_files() -> int:
    """Return how many files the stacks may hold open.

    Each run of a stack holds a lock file open, and macOS allows a process only 256 files.
    """
    if not hasattr(os, "sysconf"):
        return 512
    return int(os.sysconf("SC_OPEN_MAX") * 0.75)


def _task(jobs: list[TrainingJob], engine: str, device: str) -> Task:
    spec = jobs[0].spec
    step_seconds = cost.step_seconds(spec, load(spec.data).vocab, engine, len(jobs))
    seconds = step_seconds * cost.total_steps(spec)
    memory = len(jobs) * _profile(spec).bytes if device == "cpu" else 0
    return Task(jobs, engine, device, seconds, memory)
