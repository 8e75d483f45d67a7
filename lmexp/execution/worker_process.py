"""A worker in a process of its own, for runs that would hold the GIL."""

import multiprocessing
import signal
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection

import loky

from lmexp.execution.events import STOP, Emit, Orders
from lmexp.execution.jobs import TrainingJob
from lmexp.execution.work import Work

IDLE_SECONDS = 10  # then it exits, so that none outlives a parent that was killed
POLL_SECONDS = 0.02
DIED = "The worker process died, perhaps for lack of memory. Try fewer workers."

_pipe_to_parent: Connection  # it is set only in a worker process


class WorkerProcess:
    """A process that carries out one piece of work at a time.

    loky starts it without importing the caller's script, which may have no main guard.
    """

    def __init__(self) -> None:
        self._pipe, childs_end = multiprocessing.Pipe()
        self._pool = loky.ProcessPoolExecutor(
            1, timeout=IDLE_SECONDS, initializer=_start_up, initargs=(childs_end,)
        )
        self.ready = self._pool.submit(int)  # an empty call, which ends once the imports are done
        self.broken = False

    def carry_out(self, work: Work, emit: Emit, orders: Orders) -> list[TrainingJob]:
        """Do what `Work.carry_out` does, and pass its events and orders through the pipe."""
        future = self._pool.submit(_carry_out, work)
        last_sent = None
        while not future.done() or self._pipe.poll():
            order = orders()
            if order != last_sent:
                self._pipe.send(order)
                last_sent = order
            if self._pipe.poll(POLL_SECONDS):
                emit(self._pipe.recv())
        if not isinstance(future.exception(), loky.BrokenProcessPool):
            return future.result()
        self.broken = True
        if orders() == STOP:  # the sweep has killed it
            return []
        return replace(work, crash=DIED).carry_out(emit, orders)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _start_up(pipe: Connection) -> None:
    global _pipe_to_parent
    _pipe_to_parent = pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for everyone
    import_module("lmexp.training.engines.stacked")  # which brings torch, before any work comes


def _carry_out(work: Work) -> list[TrainingJob]:
    latest_order = 1

    def orders() -> int:
        nonlocal latest_order
        try:
            while _pipe_to_parent.poll():
                latest_order = _pipe_to_parent.recv()
        except (EOFError, OSError):  # the parent has died
            latest_order = STOP
        return latest_order

    return work.carry_out(_pipe_to_parent.send, orders)
