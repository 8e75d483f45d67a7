"""Carry out one task: lock its runs, train them, and publish them."""

import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from lmexp.data.dataset import load
from lmexp.engines import costs, finder
from lmexp.engines.training import Result, Row, Training
from lmexp.errors import LmexpError
from lmexp.model.weights import n_params, step_flops
from lmexp.runs import checkpoints
from lmexp.runs.jobs import Job
from lmexp.runs.planning import Task
from lmexp.runs.provenance import provenance
from lmexp.runs.records import Run, Sweep
from lmexp.runs.store import HISTORY, WEIGHTS, WORDS, Damaged, Store, encode, pack
from lmexp.spec import Options


@dataclass
class Started:
    jobs: list[Job]
    tracking: dict[str, dict[str, Any]]
    step: int  # above 0 when going on from a checkpoint


@dataclass
class Progress:
    first: str  # the id of the task's first run
    share: float
    rows: dict[str, list[Row]] = field(default_factory=dict)


@dataclass
class Done:
    run: Run
    trained: bool = True  # False if another process got there first


Event = Started | Progress | Done
Emit = Callable[[Event], None]


def finished(store: Store, run_id: str) -> Run | None:
    """The run, if the store holds a result that need not be trained again."""
    with suppress(Damaged):
        run = store.run(run_id)
        return run if run and run.status != "failed" else None
    return None


def carry_out(
    task: Task, sweep: Sweep, options: Options, wait: bool, emit: Emit, crash: str = ""
) -> list[Job]:
    """Return the jobs that another process holds. With `crash`, only record that failure."""
    store, mine, busy = Store(options.store), [], []
    with ExitStack() as locks:
        for job in sorted(task.jobs, key=lambda job: job.id):  # one order, so no deadlock
            lock = FileLock(store.root / "work" / f"{job.id}.lock")
            with store.writing():
                try:
                    locks.enter_context(lock.acquire(blocking=wait))
                except Timeout:
                    busy.append(job)
                    continue
            if not options.force and (run := finished(store, job.id)):
                emit(Done(run, trained=False))
            else:
                mine.append(job)
        if mine:
            _Work(replace(task, jobs=mine), sweep, options, store, emit).run(crash)
    return busy


class _Work:
    def __init__(
        self, task: Task, sweep: Sweep, options: Options, store: Store, emit: Emit
    ) -> None:
        self.task, self.options, self.store, self.emit = task, options, store, emit
        self.first, self.began = task.jobs[0], time.monotonic()
        self.data = load(self.first.spec.data)
        self.tracking = {
            job.id: options.wandb.model_dump(exclude={"mode"})
            | {
                "id": f"{job.id}-{uuid.uuid4().hex[:6]}",
                "group": sweep.id,
                "name": sweep.label(job.id),
            }
            for job in task.jobs
        }

    def run(self, crash: str) -> None:
        if crash:
            return self._fail(crash, crash)
        try:
            results = self._compute()
        except _NoRate as error:
            return self._fail(str(error), str(error))
        except LmexpError:  # the store is at fault, and the other runs would fare no better
            raise
        except Exception as error:
            return self._fail(f"{type(error).__name__}: {error}", traceback.format_exc())
        seconds = (time.monotonic() - self.began) / len(results)
        tokens = np.bincount(self.data.val_word).astype(np.int32)
        for job, result in zip(self.task.jobs, results, strict=True):
            files = {HISTORY: encode({"rows": result.history})}
            if result.word_nll is not None:
                files[WEIGHTS] = pack(result.weights)
                files[WORDS] = pack({"nll": result.word_nll, "tokens": tokens})
            status = "diverged" if result.diverged else "finished"
            run = self._record(job, status=status, seconds=seconds, metrics=result.metrics)
            self.store.publish(run, files)
            checkpoints.discard(self.store, job.id)
            self.emit(Done(run))

    def _fail(self, message: str, details: str) -> None:
        for job in self.task.jobs:
            run = self._record(job, status="failed", seconds=0.0, metrics={}, error=message)
            if not finished(self.store, job.id):  # a forced run that fails keeps its old result
                self.store.publish(run, {"error.txt": details.encode(errors="backslashreplace")})
            self.emit(Done(run))

    def _record(self, job: Job, **outcome: Any) -> Run:
        return Run(
            id=job.id,
            settings=job.settings,
            engine=self.task.engine,
            device=self.task.device,
            data=self.data.id,
            alphabet=self.data.alphabet,
            n_params=n_params(job.spec, self.data.vocab),
            flops=step_flops(job.spec, self.data.vocab) * costs.total_steps(job.spec),
            tracking=self.tracking[job.id],
            provenance=provenance(),
            **outcome,
        )

    def _compute(self) -> list[Result]:
        task, spec, total = self.task, self.first.spec, costs.total_steps(self.first.spec)
        engine = f"{task.engine} {task.device}"
        saved = [s for job in task.jobs if (s := checkpoints.load(self.store, job.id, engine))]
        resume = [checkpoint for checkpoint, _ in saved]
        if len(resume) < len(task.jobs) or len({checkpoint.step for checkpoint in resume}) > 1:
            resume = []
        self.began -= saved[0][1] if resume else 0
        self.emit(Started(task.jobs, self.tracking, resume[0].step if resume else 0))

        specs, found = [job.spec for job in task.jobs], {}
        if spec.task == "lr_find" or spec.lr == "auto":
            curve = finder.find(
                task.engine,
                spec,
                self.data,
                task.device,
                lambda steps: self.emit(Progress(self.first.id, steps / total)),
            )
            if spec.task == "lr_find":
                return [curve]
            if (rate := curve.metrics["suggested_lr"]) is None:
                raise _NoRate(f"lr=auto found no rate. {curve.metrics['note']}")
            specs, found = [spec.but(lr=rate)], {"suggested_lr": rate}

        training = Training(task.engine, specs, self.data, task.device, resume)
        sent, last_saved = 0, time.monotonic()
        while not training.done:
            training.advance()
            rows = {j.id: h[sent:] for j, h in zip(task.jobs, training.histories, strict=True)}
            sent = max(map(len, training.histories))
            self.emit(Progress(self.first.id, 1 - (spec.steps - training.step) / total, rows))
            if time.monotonic() - last_saved > self.options.checkpoint_seconds:
                last_saved = time.monotonic()
                for job, checkpoint in zip(task.jobs, training.checkpoints(), strict=True):
                    checkpoints.save(
                        self.store, job.id, engine, checkpoint, last_saved - self.began
                    )
        return [replace(result, metrics=result.metrics | found) for result in training.results()]


class _NoRate(Exception):
    """The finder has an explanation where a rate was needed."""
