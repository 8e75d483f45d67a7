"""A worker in a process of its own, for runs that would hold the GIL or that have a timeout."""

import multiprocessing
import signal
import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import loky

from lmexp.data.splits import load
from lmexp.execution.alarm import Alarm, TaskTimer, TimedOut, explanation, loading_seconds
from lmexp.execution.events import STOP, Emit, Event, Orders
from lmexp.execution.work import Work
from lmexp.parts.blame import PartError
from lmexp.settings.spec import DataSpec

IDLE_SECONDS = 10  # then it exits, so that none outlives a parent that was killed
POLL_SECONDS = 0.02
DIED = "The worker process died, perhaps for lack of memory. Try fewer workers."
T = TypeVar("T")

_pipe_to_parent: Connection  # it is set only in a worker process


class WorkerProcess:
    """loky starts it without importing the caller's script, which may have no main guard."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._stacks = Path(tempfile.gettempdir(), f"lmexp-{uuid.uuid4().hex}.txt")  # its alarm's
        self._pipe, childs_end = multiprocessing.Pipe()
        self._pool = loky.ProcessPoolExecutor(
            1, timeout=IDLE_SECONDS, initializer=_start_up, initargs=(childs_end,)
        )
        self.ready = self._pool.submit(int)  # an empty call, which ends once the imports are done
        self.broken = False

    def carry_out(self, work: Work, emit: Emit, orders: Orders) -> list[Work]:
        """Do what `Work.carry_out` does, and pass its events and orders through the pipe."""
        future = self._pool.submit(_carry_out, work, self._stacks)
        last_sent = None
        while not future.done() or self._pipe.poll():
            order = orders()
            if order != last_sent:
                self._pipe.send(order)
                last_sent = order
            if self._pipe.poll(POLL_SECONDS):
                emit(self._pipe.recv())
        death = self._cause_of_death(future)
        if not death:
            return future.result()
        if orders() == STOP:  # the sweep has killed it
            return []
        return replace(work, crash=str(death)).carry_out(emit, orders)

    def call(self, function: Callable[[], T], words: list[DataSpec], checks: int = 1) -> T:
        """Call a function that makes this many checks of the user's code, within the timeout.

        It needs these `words`, which are read before its time begins.
        """
        assert self._timeout
        seconds = checks * loading_seconds(self._timeout)
        future = self._pool.submit(_call, function, words, seconds, self._stacks)
        death = self._cause_of_death(future)
        if death:
            raise death
        return future.result()

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)
        self._stacks.unlink(missing_ok=True)

    def _cause_of_death(self, future: Future[Any]) -> PartError | None:
        """Wait for the call to end, and say why the process did not outlive it, if it did not."""
        error = future.exception()
        stacks = self._stacks.read_text() if self._stacks.exists() else ""
        self._stacks.unlink(missing_ok=True)
        if not isinstance(error, loky.BrokenProcessPool):
            return None
        self.broken = True
        if stacks and self._timeout:
            return TimedOut(explanation(stacks, self._timeout))
        return PartError(DIED)


def _start_up(pipe: Connection) -> None:
    global _pipe_to_parent
    _pipe_to_parent = pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for everyone
    import_module("lmexp.training.engines.stacked")  # which brings torch, before any work comes


def _call(function: Callable[[], T], words: list[DataSpec], seconds: float, stacks: Path) -> T:
    for data_spec in words:
        load(data_spec)
    with closing(Alarm(stacks)) as alarm:
        alarm.set(seconds)
        return function()


def _carry_out(work: Work, stacks: Path) -> list[Work]:
    latest_order = 1

    def orders() -> int:
        nonlocal latest_order
        try:
            while _pipe_to_parent.poll():
                latest_order = _pipe_to_parent.recv()
        except (EOFError, OSError):  # the parent has died
            latest_order = STOP
        return latest_order

    timeout = work.options.timeout
    if timeout is None:
        return work.carry_out(_pipe_to_parent.send, orders)

    def emit(event: Event) -> None:
        _pipe_to_parent.send(event)
        timer.update(event)

    load(work.task.jobs[0].spec.data)  # before the run's time begins
    with closing(Alarm(stacks)) as alarm:
        timer = TaskTimer(alarm, timeout)
        return work.carry_out(emit, orders)
