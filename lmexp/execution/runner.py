"""The one way to run: hand over jobs, hear what happens, and get their records."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import psutil

from lmexp.execution import cores
from lmexp.execution.events import Done, Emit, Event, Orders, Planned
from lmexp.execution.jobs import Job
from lmexp.execution.planning import Task, plan
from lmexp.execution.work import Work
from lmexp.settings.options import Options
from lmexp.store.records import Run, Sweep

if TYPE_CHECKING:
    from lmexp.execution.child import Child

PROCESS_WORTH_SECONDS = 8.0  # a new process has to import torch
GRACE_SECONDS = 0.7  # for the runs under way to save their checkpoints


def _needs_process(task: Task) -> bool:
    """Fused runs release the GIL, and a GPU takes one task at a time."""
    return task.engine != "fused" and task.device == "cpu"


class Runner:
    """Its threads and processes serve one batch after another, until it is closed. All the work is
    on them, so that the caller's thread can always take a Ctrl-C."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.workers = options.workers if isinstance(options.workers, int) else len(cores.usable())
        self._threads = ThreadPoolExecutor(self.workers)
        self._children: dict[int, Child] = {}
        self._torch_seconds = 0.0
        self._events: SimpleQueue[Event | Future[Any]] = SimpleQueue()
        self._under_way: set[Future[Any]] = set()
        self._stop, self._gpu = threading.Event(), threading.Lock()

    def run(self, jobs: Sequence[Job], sweep: Sweep, watch: Emit) -> list[Run]:
        """Train and store the jobs. If `watch` raises, close the runner."""
        planning = self._submit(plan, jobs, self.workers)
        self._follow(watch)
        tasks = planning.result()
        watch(Planned(tasks))
        room = psutil.virtual_memory().available // (max(task.memory for task in tasks) + 1)
        lanes = max(1, min(self.workers, len(tasks), room))
        self._torch_seconds += sum(task.seconds for task in tasks if _needs_process(task))
        apart = lanes > 1 and self._torch_seconds > PROCESS_WORTH_SECONDS
        waiting = deque(
            Work(task, self.options, sweep.id, {job.id: sweep.label(job.id) for job in task.jobs})
            for task in tasks
        )
        for lane in range(lanes):
            self._submit(self._serve, lane, waiting, apart)
        return self._follow(watch)

    def close(self) -> None:
        self._stop.set()
        wait(self._under_way, GRACE_SECONDS)
        self._threads.shutdown(wait=False)
        while self._children:
            self._children.popitem()[1].close()

    def _submit(self, *call: Any) -> Future[Any]:
        future: Future[Any] = self._threads.submit(*call)
        self._under_way.add(future)
        future.add_done_callback(self._events.put)
        return future

    def _follow(self, watch: Emit) -> list[Run]:
        runs = []
        while self._under_way:
            with suppress(Empty):  # Windows cannot interrupt an endless wait
                event = self._events.get(timeout=0.1)
                if isinstance(event, Future):
                    self._under_way.remove(event)
                    event.result()
                    continue
                watch(event)
                if isinstance(event, Done):
                    runs.append(event.run)
        return runs

    def _serve(self, lane: int, waiting: deque[Work], apart: bool) -> None:
        orders = Orders(self._stop.is_set, lambda: self.workers // max(1, len(self._under_way)))
        while not self._stop.is_set():
            try:
                work = waiting.popleft()
            except IndexError:
                return
            if apart and _needs_process(work.task):
                busy = self._child(lane).carry_out(work, self._events.put, orders)
            else:
                with nullcontext() if work.task.device == "cpu" else self._gpu:
                    busy = work.carry_out(self._events.put, orders)
            if busy:  # another sweep is training them: do the rest first
                waiting.append(work.only(busy))
                time.sleep(0.05)

    def _child(self, lane: int) -> Child:
        from lmexp.execution.child import Child

        if lane not in self._children or self._children[lane].broken:
            self._children[lane] = Child()
        return self._children[lane]
