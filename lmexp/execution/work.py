"""Carry out one task: lock its runs, have them trained, and publish them."""

import platform
import shutil
import subprocess
import time
import traceback
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from importlib.metadata import version

import numpy as np

from lmexp.data.splits import load
from lmexp.execution.computing import Computation, Stopped, checkpoint_of
from lmexp.execution.jobs import Done, Emit, Job, Orders, Started, Task, fingerprint
from lmexp.models import families
from lmexp.parts.loading import PartError
from lmexp.paths import PACKAGE
from lmexp.settings.spec import Options
from lmexp.store import sources
from lmexp.store.folder import HISTORY, WEIGHTS, WORDS, Damaged, Store, pack
from lmexp.store.records import SHORT_HASH, Provenance, Run, Status, Tracking, encode
from lmexp.terminal import LmexpError
from lmexp.training import dispatch
from lmexp.training.engine import Metrics, Result

_version = cache(version)


def finished(store: Store, run_id: str) -> Run | None:
    """The run, if the store holds a result that need not be trained again."""
    with suppress(Damaged):
        run = store.run(run_id)
        return run if run and run.status != "failed" else None
    return None


@dataclass(frozen=True)
class Work:
    """All that a thread or a process needs to carry out a task."""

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
            sources=sources.keep(Store(self.options.store), job.spec),
            defaults={k: v for part in job.spec.parts for k, v in part.defaults().items()},
            embedding=profile.embedding,
            witnesses=data.witnesses,
            n_params=profile.n_params,
            flops=profile.step_flops * dispatch.total_steps(job.spec),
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
