"""A worker process for the runs that torch trains, which would share one core as threads."""

import multiprocessing
import signal
from dataclasses import replace
from multiprocessing.connection import Connection

import loky

from lmexp.execution.events import Emit, Orders
from lmexp.execution.jobs import Job
from lmexp.execution.work import Work

IDLE_SECONDS = 10  # then it exits, so that none outlives a parent that was killed
STOP = 0  # the parent sends the run's share of the workers, or this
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
            if (share := STOP if orders.stopped() else orders.share()) != told:
                self.pipe.send(told := share)
            if self.pipe.poll(0.02):
                emit(self.pipe.recv())
        if isinstance(future.exception(), loky.BrokenProcessPool):
            self.broken = True
            crash = "The worker process died, perhaps for lack of memory. Try fewer workers."
            return [] if orders.stopped() else replace(work, crash=crash).carry_out(emit, orders)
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

    return work.carry_out(_parent.send, Orders(lambda: share() == STOP, share))
