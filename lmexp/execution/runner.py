"""The one way to run: workers lock their runs, have them trained, and publish them."""

import multiprocessing
import platform
import shutil
import signal
import subprocess
import threading
import time
import traceback
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from importlib import import_module
from importlib.metadata import version
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

import loky
import numpy as np

from lmexp import machine
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution import jobs as planning
from lmexp.execution.checkpoints import checkpoint_of
from lmexp.execution.computing import Computation, Stopped
from lmexp.execution.identity import fingerprint
from lmexp.execution.jobs import GIVE_WAY, STOP, Done, Emit, Event, Job, Orders, Started, Task
from lmexp.models import families
from lmexp.package import PACKAGE
from lmexp.parts.blame import PartError
from lmexp.settings.options import Options
from lmexp.store import (
    HISTORY,
    WEIGHTS,
    WORDS,
    Damaged,
    Run,
    Store,
    Sweep,
    SweepKind,
    Tracking,
    sources,
)
from lmexp.store.folder import pack
from lmexp.store.formats import encode
from lmexp.store.records import SHORT_HASH, Metrics, Provenance, Status
from lmexp.training import cost
from lmexp.training.result import Result

_version = cache(version)


def finished(store: Store, run_id: str) -> Run | None:
    """The run, if the store holds a result that need not be trained again."""
    with suppress(Damaged):
        run = store.run(run_id)
        return run if run and run.status != "failed" else None
    return None


@dataclass(frozen=True)
class Work:
    task: Task
    options: Options
    group: str  # the sweep's id
    labels: dict[str, str]
    turn: float  # seconds
    crash: str | None = None  # if set, only this failure is recorded

    def carry_out(self, emit: Emit, orders: Orders) -> list[Job]:
        """Returns the jobs that are left: another process holds them, or they have given way."""
        store, mine, busy = Store(self.options.store), [], []
        with ExitStack() as locks:
            for job in self.task.jobs:
                if not locks.enter_context(store.locked(job.id)):
                    busy.append(job)
                elif not self.options.force and (run := finished(store, job.id)):
                    emit(Done(run, trained=False))
                else:
                    mine.append(job)
            try:
                if mine:
                    self.only(mine)._train(store, emit, orders)
            except Stopped:
                return busy + mine
        return busy

    def only(self, jobs: list[Job]) -> "Work":
        return replace(self, task=replace(self.task, jobs=jobs))

    def _tracking(self, store: Store, job: Job) -> Tracking:
        """A run that was interrupted keeps its id in wandb, or it would count there twice."""
        path, wandb = checkpoint_of(store, job.id, "attempt"), self.options.wandb
        attempt = (path.exists() and path.read_text()) or uuid.uuid4().hex[:6]
        if wandb.wanted:
            with store.writing():
                path.write_text(attempt)
        key = f"{job.id}-{attempt}"
        return Tracking(key, self.labels[job.id], self.group, *wandb.place, wandb.weights)

    def _train(self, store: Store, emit: Emit, orders: Orders) -> None:
        tracking = {job.id: self._tracking(store, job) for job in self.task.jobs}
        if self.crash:
            return self._fail(store, emit, tracking, self.crash)
        computation = Computation(self.task, store, self.options, emit, orders)
        emit(Started(self.task.jobs, tracking, computation.resumed_at))
        try:
            results = computation.results()
        except PartError as error:
            return self._fail(store, emit, tracking, str(error))
        except LmexpError:  # the other runs would fare no better
            raise
        except Exception as error:
            return self._fail(store, emit, tracking, f"{type(error).__name__}: {error}")
        if fingerprint(self.task.jobs[0].spec) != self.task.jobs[0].code:
            raise LmexpError("lmexp's own code changed during the sweep. Start Python again.")
        seconds = (time.monotonic() - computation.began) / len(results)
        for job, result in zip(self.task.jobs, results, strict=True):
            status: Status = "diverged" if result.diverged else "finished"
            run = self._record(job, tracking[job.id], status, seconds, result.metrics)
            store.publish(run, _files(job, result))
            checkpoint_of(store, job.id).unlink(missing_ok=True)
            checkpoint_of(store, job.id, "attempt").unlink(missing_ok=True)
            emit(Done(run, samples=computation.samples.get(job.id)))

    def _fail(self, store: Store, emit: Emit, tracking: dict[str, Tracking], message: str) -> None:
        details = self.crash or traceback.format_exc()
        for job in self.task.jobs:
            run = self._record(job, tracking[job.id], "failed", 0.0, Metrics())
            run.error = message
            if not finished(store, job.id):  # a forced run that fails keeps its old result
                store.publish(run, {"error.txt": details.encode(errors="backslashreplace")})
            checkpoint_of(store, job.id, "attempt").unlink(missing_ok=True)
            emit(Done(run))

    def _record(
        self, job: Job, tracking: Tracking, status: Status, seconds: float, metrics: Metrics
    ) -> Run:
        data = load(job.spec.data)
        profile = families.profile(job.spec, data.vocab)
        return Run(
            id=job.id,
            status=status,
            settings=job.settings,
            engine=self.task.engine,
            device=self.task.device,
            data=data.id,
            scored_on=data.scored_on,
            alphabet=data.alphabet if isinstance(data.alphabet, str) else list(data.alphabet),
            sources=sources.keep(Store(self.options.store), families.sources(job.spec)),
            defaults={k: v for part in job.spec.parts for k, v in part.defaults().items()},
            embedding=profile.embedding,
            witnesses=data.witnesses,
            n_params=profile.n_params,
            flops=profile.step_flops * cost.total_steps(job.spec),
            seconds=seconds,
            metrics=metrics,
            tracking=tracking,
            date=datetime.now().astimezone().isoformat(timespec="seconds"),
            provenance=provenance(job),
        )


def _files(job: Job, result: Result) -> dict[str, bytes]:
    files = {HISTORY: encode({"rows": result.history})}
    if result.word_nll is not None and result.opening is not None:
        tokens = np.concatenate([fold.word_tokens for fold in load(job.spec.data).folds])
        files[WEIGHTS] = pack(result.weights)
        files[WORDS] = pack({"nll": result.word_nll, "tokens": tokens, "opening": result.opening})
    return files


@cache
def _commit() -> str | None:
    if not (PACKAGE.parent / ".git").exists() or not shutil.which("git"):
        return None
    describe = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
    return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None


def provenance(job: Job) -> Provenance:
    versions = {k: v for p in job.spec.parts for k, v in p.source.surroundings.items() if v}
    versions |= {name: _version(name) for name in ("lmexp", "torch", "numba", "numpy")}
    system = platform.python_version(), platform.machine()
    return Provenance(versions, *system, _commit(), job.code[:SHORT_HASH])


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
        planned = self._submit(planning.plan, jobs, self.workers, sweep.kind != SweepKind.GRID)
        self._follow(watch)
        tasks = planned.result()
        watch(planning.Planned(tasks))
        room = machine.free_memory() // (max(task.memory for task in tasks) + 1)
        lanes = max(1, min(self.workers, len(tasks), room))
        self._torch_seconds += sum(task.seconds for task in tasks if _needs_process(task))
        # Stacks go on here while the other lanes' processes start, so those cost no waiting.
        here = all(task.engine == "stacked" for task in tasks)
        apart = lanes > 1 and self._torch_seconds > PROCESS_WORTH_SECONDS / (8 if here else 1)
        labels = [{job.id: sweep.label(job.id) for job in task.jobs} for task in tasks]
        pairs = zip(tasks, labels, strict=True)
        waiting = deque(Work(task, self.options, sweep.id, own, turn) for task, own in pairs)
        for lane in range(lanes):
            self._submit(self._serve, lane, waiting, apart and bool(lane or not here), here)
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

    def _serve(self, lane: int, waiting: deque[Work], apart: bool, patient: bool) -> None:
        def orders() -> int:
            if self._stop.is_set():
                return STOP
            if waiting and time.monotonic() > began + work.turn:
                return GIVE_WAY
            return self.workers // max(1, len(self._under_way))

        while waiting and not self._stop.is_set():
            if apart and (lane not in self._children or self._children[lane].broken):
                self._children[lane] = Child()
            if apart and patient and not wait([self._children[lane].ready], 0.02).done:
                continue
            try:
                work, began = waiting.popleft(), time.monotonic()
            except IndexError:
                return
            if apart and _needs_process(work.task):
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
        self.broken, self.ready = False, self.pool.submit(int)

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
    import_module("lmexp.training.engines.stacked")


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
