"""Spread tasks over the cores, and report what happens as one stream of events."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import psutil

from lmexp.runs.jobs import Job
from lmexp.runs.planning import Task
from lmexp.runs.records import Sweep
from lmexp.runs.worker import Emit, Event, carry_out
from lmexp.spec import Options

PROCESS_WORTH_SECONDS = 8.0  # a new process has to import torch


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def execute(tasks: Sequence[Task], sweep: Sweep, options: Options, workers: int) -> Iterator[Event]:
    """Fused runs release the GIL and share this process; torch's need one each."""
    largest = max(task.memory for task in tasks)
    workers = max(1, min(workers, len(tasks), psutil.virtual_memory().available // (largest + 1)))
    torch_tasks = [t for t in tasks if t.engine != "fused" and t.device == "cpu"]
    spawn = workers > 1 and sum(task.seconds for task in torch_tasks) > PROCESS_WORTH_SECONDS
    waiting = deque((task, False) for task in tasks)
    events: SimpleQueue[Event | BaseException | None] = SimpleQueue()
    gpu = threading.Lock()

    def work() -> None:
        child = _Child()
        try:
            while True:
                try:
                    task, wait = waiting.popleft()
                except IndexError:
                    break
                apart = spawn and task.engine != "fused" and task.device == "cpu"
                with nullcontext() if task.device == "cpu" else gpu:
                    busy = (child.carry_out if apart else carry_out)(
                        task, sweep, options, wait, events.put
                    )
                if busy:  # another sweep is training them: do the rest first
                    waiting.append((replace(task, jobs=busy), True))
        except BaseException as error:
            waiting.clear()
            events.put(error)
        child.close()
        events.put(None)

    for _ in range(workers):
        threading.Thread(target=work, daemon=True).start()
    while workers:
        event = events.get()
        if isinstance(event, BaseException):
            raise event
        if event is None:
            workers -= 1
        else:
            yield event


class _Child:
    """A process that carries out one task after another, started when first needed."""

    def __init__(self) -> None:
        self.process: Any = None

    def carry_out(
        self, task: Task, sweep: Sweep, options: Options, wait: bool, emit: Emit
    ) -> list[Job]:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        try:
            self.pipe.send((task, sweep, options, wait))
            while isinstance(message := self.pipe.recv(), Event):
                emit(message)
        except (EOFError, OSError):
            self.close()
            crash = "The worker process died, perhaps for lack of memory. Try fewer workers."
            return carry_out(task, sweep, options, wait, emit, crash)
        if isinstance(message, Exception):
            raise message
        return message

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for everyone
    try:
        while True:
            task, sweep, options, wait = pipe.recv()
            try:
                pipe.send(carry_out(task, sweep, options, wait, pipe.send))
            except Exception as error:
                pipe.send(error)
    except (EOFError, OSError):  # the parent is gone
        os._exit(1)
