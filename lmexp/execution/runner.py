"""The one way to run: hand over jobs, hear what happens, and get their records."""

from __future__ import annotations

import multiprocessing
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

import loky

from lmexp import machine
from lmexp.execution.jobs import GIVE_WAY, STOP, Emit, Event, Job, Orders, Planned, Task, plan
from lmexp.execution.work import Work
from lmexp.settings.spec import Options
from lmexp.store.records import Sweep

Watch = Callable[[Event | None], None]  # None is a moment in which nothing happened
PROCESS_WORTH_SECONDS = 8.0  # a new process has to import torch
GRACE_SECONDS = 0.7  # for the runs under way to save their checkpoints


def workers(options: Options) -> int:
    return options.workers if isinstance(options.workers, int) else machine.cores()


def _needs_process(task: Task) -> bool:
    """Fused runs release the GIL, and a GPU takes one task at a time."""
    return task.engine != "fused" and task.device == "cpu"


class Runner:
    """Its threads and processes serve one batch after another, until it is closed. All the work is
    on them, so that the caller's thread can always take a Ctrl-C."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.workers = workers(options)
        self._threads = ThreadPoolExecutor(self.workers)
        self._children: dict[int, Child] = {}
        self._torch_seconds = 0.0
        self._events: SimpleQueue[Event | Future[Any]] = SimpleQueue()
        self._under_way: set[Future[Any]] = set()
        self._stop, self._gpu = threading.Event(), threading.Lock()

    def run(self, jobs: Sequence[Job], sweep: Sweep, watch: Watch, turn: float) -> None:
        """Train and store the jobs. After `turn` seconds, a run gives way to any that wait.
        If `watch` raises, close the runner."""
        planning = self._submit(plan, jobs, self.workers, sweep.kind != "grid")
        self._follow(watch)
        tasks = planning.result()
        watch(Planned(tasks))
        room = machine.free_memory() // (max(task.memory for task in tasks) + 1)
        lanes = max(1, min(self.workers, len(tasks), room))
        self._torch_seconds += sum(task.seconds for task in tasks if _needs_process(task))
        apart = lanes > 1 and self._torch_seconds > PROCESS_WORTH_SECONDS
        labels = [{job.id: sweep.label(job.id) for job in task.jobs} for task in tasks]
        pairs = zip(tasks, labels, strict=True)
        waiting = deque(Work(task, self.options, sweep.id, own, turn) for task, own in pairs)
        for lane in range(lanes):
            self._submit(self._serve, lane, waiting, apart)
        self._follow(watch)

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

    def _follow(self, watch: Watch) -> None:
        while self._under_way:
            event = None
            with suppress(Empty):  # Windows cannot interrupt an endless wait
                event = self._events.get(timeout=0.1)
            if isinstance(event, Future):
                self._under_way.remove(event)
                event.result()
            elif event or not all(future.done() for future in self._under_way):
                watch(event)

    def _serve(self, lane: int, waiting: deque[Work], apart: bool) -> None:
        def orders() -> int:
            if self._stop.is_set():
                return STOP
            if waiting and time.monotonic() > began + work.turn:
                return GIVE_WAY
            return self.workers // max(1, len(self._under_way))

        while not self._stop.is_set():
            try:
                work, began = waiting.popleft(), time.monotonic()
            except IndexError:
                return
            if apart and _needs_process(work.task):
                if lane not in self._children or self._children[lane].broken:
                    self._children[lane] = Child()
                left = self._children[lane].carry_out(work, self._events.put, orders)
            else:
                with nullcontext() if work.task.device == "cpu" else self._gpu:
                    left = work.carry_out(self._events.put, orders)
            if left:  # a longer turn next time, since the finder cannot keep its place
                waiting.append(replace(work.only(left), turn=2 * work.turn))
                time.sleep(0.05)


IDLE_SECONDS = 10  # then it exits, so that none outlives a parent that was killed
_parent: Connection


class Child:
    """loky starts it without importing the caller's script, which may have no main guard."""

    def __init__(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.pool = loky.ProcessPoolExecutor(
            1, timeout=IDLE_SECONDS, initializer=_adopt, initargs=(theirs,)
        )
        self.broken = False

    def carry_out(self, work: Work, emit: Emit, orders: Orders) -> list[Job]:
        future, told = self.pool.submit(_carry_out, work), None
        while not future.done() or self.pipe.poll():
            if (share := orders()) != told:
                self.pipe.send(told := share)
            if self.pipe.poll(0.02):
                emit(self.pipe.recv())
        if isinstance(future.exception(), loky.BrokenProcessPool):
            self.broken = True
            crash = "The worker process died, perhaps for lack of memory. Try fewer workers."
            return [] if orders() == STOP else replace(work, crash=crash).carry_out(emit, orders)
        return future.result()

    def close(self) -> None:
        self.pool.shutdown(kill_workers=True)


def _adopt(pipe: Connection) -> None:
    global _parent
    _parent = pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for everyone


def _carry_out(work: Work) -> list[Job]:
    latest = 1

    def share() -> int:
        nonlocal latest
        try:
            while _parent.poll():
                latest = _parent.recv()
        except (EOFError, OSError):  # the parent died
            latest = STOP
        return latest

    return work.carry_out(_parent.send, share)
