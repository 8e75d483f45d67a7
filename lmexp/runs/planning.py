"""From jobs to tasks: an engine, a device and the runs that it trains together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lmexp.data.dataset import load
from lmexp.engines import costs, packing, selection
from lmexp.runs.jobs import Job
from lmexp.spec import DataSpec
from lmexp.terminal import counted, say


@dataclass(frozen=True)
class Task:
    jobs: list[Job]
    engine: str
    device: str
    seconds: float  # an estimate
    memory: int


def plan(jobs: Sequence[Job], workers: int) -> list[Task]:
    """Longest first, so that no core is left with a long run at the end."""
    by_data: dict[DataSpec, list[Job]] = defaultdict(list)
    for job in jobs:
        by_data[job.spec.data].append(job)
    tasks = [
        task for data, some in by_data.items() for task in _tasks(some, load(data).vocab, workers)
    ]
    return sorted(tasks, key=lambda task: -task.seconds)


def _tasks(jobs: list[Job], vocab: int, workers: int) -> list[Task]:
    free = [job.spec for job in jobs if selection.may_take_gpu(job.spec)]
    if selection.gpu_is_faster(free, vocab, workers):  # a hint: the costs are estimates
        say(
            f"The GPU may be faster than {counted(workers, 'core')} for this sweep. "
            "That is an estimate; device=cuda tries it."
        )
    groups, reasons = defaultdict(list), set()
    for job in jobs:
        device = "cpu" if job.spec.device == "auto" else job.spec.device
        engine, reason = selection.choose(job.spec, vocab, device)
        groups[engine, device].append(job)
        if reason and reason not in reasons:
            reasons.add(reason)
            say(reason)

    tasks = []
    for (engine, device), group in groups.items():
        specs, memory = [job.spec for job in group], selection.free_memory(device)
        stacks = [[i] for i in range(len(group))]
        if engine == "stacked":
            stacks = packing.pack(specs, vocab, device, memory // 2)
        for stack in stacks:
            spec = packing.widest([specs[i] for i in stack])
            seconds = costs.core_seconds(spec, vocab, engine)
            if engine == "stacked":
                seconds = costs.stack_seconds(spec, len(stack), vocab, device)
            size = len(stack) * costs.run_bytes(spec, vocab) if device == "cpu" else 0
            tasks.append(Task([group[i] for i in stack], engine, device, seconds, size))
    return tasks
