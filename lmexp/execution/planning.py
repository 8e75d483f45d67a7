"""From jobs to tasks: an engine, a device and the runs that it trains together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lmexp.data.splits import load
from lmexp.execution.jobs import Job
from lmexp.training import dispatch


@dataclass(frozen=True)
class Task:
    jobs: list[Job]
    engine: str
    device: str
    seconds: float  # an estimate
    memory: int


def plan(jobs: Sequence[Job], workers: int) -> list[Task]:
    """Longest first, so that no core is left with a long run at the end."""
    by_vocab: dict[int, list[Job]] = defaultdict(list)
    for job in jobs:
        by_vocab[load(job.spec.data).vocab].append(job)
    tasks = []
    for vocab, some in by_vocab.items():
        for a in dispatch.assign([job.spec for job in some], vocab, workers):
            together = [some[i] for i in a.indices]
            tasks.append(Task(together, a.engine, a.device, a.seconds, a.memory))
    return sorted(tasks, key=lambda task: -task.seconds)
