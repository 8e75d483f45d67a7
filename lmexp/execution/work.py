"""What a worker does with one task: it locks the runs, trains them and publishes them."""

import time
import traceback
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Self

from lmexp.errors import LmexpError
from lmexp.execution import recording
from lmexp.execution.checkpoints import checkpoint_of
from lmexp.execution.computing import Computation, Stopped
from lmexp.execution.events import Done, Emit, Orders, Started
from lmexp.execution.identity import fingerprint
from lmexp.execution.jobs import TrainingJob
from lmexp.execution.tasks import Task
from lmexp.parts.blame import PartError
from lmexp.settings.options import Options
from lmexp.store import Damaged, Run, Store, Tracking
from lmexp.store.records import Metrics, Status


def stored_result(store: Store, run_id: str) -> Run | None:
    """Return the run, if the store holds a result that need not be trained again."""
    try:
        run = store.run(run_id)
    except Damaged:
        return None
    if run is None or run.status == "failed":
        return None
    return run


class _StackFailed(Exception):
    """One run may be at fault, so each has to be tried without the others."""


@dataclass(frozen=True)
class Work:
    """A task, with all that another process would need to carry it out."""

    task: Task
    options: Options
    sweep_id: str
    labels: dict[str, str]  # each run's name in wandb, by id
    turn_seconds: float
    crash: str | None = None  # if it is set, nothing is trained and this failure is recorded

    def carry_out(self, emit: Emit, orders: Orders) -> list[Self]:
        """Train the runs, and return the work that is left for later.

        That is the runs that another process holds, that have given way, or whose stack has failed.
        """
        store = Store(self.options.store)
        to_train = []
        postponed = []
        left = []
        with ExitStack() as locks:
            for job in self.task.jobs:
                if not locks.enter_context(store.locked(job.id)):
                    postponed.append(job)
                    continue
                stored = None if self.options.force else stored_result(store, job.id)
                if stored:
                    emit(Done(stored, trained=False))
                else:
                    to_train.append(job)
            if to_train:
                try:
                    self.only(to_train)._train(store, emit, orders)
                except Stopped:
                    postponed += to_train
                except _StackFailed:
                    left = [self.only([job]) for job in to_train]
        if postponed:
            left.append(self.only(postponed))
        return [replace(work, crash=None) for work in left]

    def only(self, jobs: list[TrainingJob]) -> Self:
        """Return the same work for these of its jobs."""
        return replace(self, task=replace(self.task, jobs=jobs))

    def _train(self, store: Store, emit: Emit, orders: Orders) -> None:
        jobs = self.task.jobs
        tracking = {job.id: self._tracking(store, job) for job in jobs}
        if self.crash:
            self._fail(store, emit, tracking, self.crash)
            return
        computation = Computation(self.task, store, self.options, emit, orders)
        spent = time.monotonic() - computation.began
        emit(Started(jobs, tracking, computation.resumed_at, spent))
        try:
            results = computation.results()
        except PartError as error:
            self._fail(store, emit, tracking, str(error))
            return
        except LmexpError:  # the other runs would fare no better, so it ends the sweep
            raise
        except Exception as error:
            self._fail(store, emit, tracking, f"{type(error).__name__}: {error}")
            return
        if fingerprint(jobs[0].spec) != jobs[0].code:
            raise LmexpError("lmexp's own code changed during the sweep. Start Python again.")

        seconds_each = (time.monotonic() - computation.began) / len(results)
        for job, result in zip(jobs, results, strict=True):
            status: Status = "diverged" if result.diverged else "finished"
            run = recording.record(
                store, computation.task, job, tracking[job.id], status, seconds_each, result.metrics
            )
            store.publish(run, recording.files(job, result))
            checkpoint_of(store, job.id).unlink(missing_ok=True)
            checkpoint_of(store, job.id, "attempt").unlink(missing_ok=True)
            emit(Done(run, samples=computation.samples.get(job.id)))

    def _fail(self, store: Store, emit: Emit, tracking: dict[str, Tracking], message: str) -> None:
        if len(self.task.jobs) > 1:
            raise _StackFailed
        (job,) = self.task.jobs
        details = self.crash or traceback.format_exc()
        run = recording.record(store, self.task, job, tracking[job.id], "failed", 0.0, Metrics())
        run.error = message
        if not stored_result(store, job.id):  # a forced run that fails keeps its old result
            store.publish(run, {"error.txt": details.encode(errors="backslashreplace")})
        checkpoint_of(store, job.id, "attempt").unlink(missing_ok=True)
        emit(Done(run))

    def _tracking(self, store: Store, job: TrainingJob) -> Tracking:
        """Return the run's place in wandb.

        A run that was interrupted keeps its id in wandb, or it would count there twice.
        """
        wandb = self.options.wandb
        path = checkpoint_of(store, job.id, "attempt")
        earlier_attempt = path.read_text() if path.exists() else ""
        attempt = earlier_attempt or uuid.uuid4().hex[:6]
        if wandb.wanted:
            with store.writing():
                path.write_text(attempt)
        project, entity = wandb.place
        return Tracking(
            id=f"{job.id}-{attempt}",
            name=self.labels[job.id],
            group=self.sweep_id,
            project=project,
            entity=entity,
            weights=wandb.weights,
        )
