"""The executor that runs a user's command on this machine."""

import threading
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from queue import Empty, SimpleQueue

from lmexp import machine
from lmexp.commands import variables, workspace
from lmexp.errors import LmexpError
from lmexp.execution import script_recording
from lmexp.execution.events import Done, Emit, Event, Planned, Progress, Started, Waiting
from lmexp.execution.executor import Assignment
from lmexp.execution.script_attempt import POLL_SECONDS, Attempt, OwnWandb, Stopped, Worker
from lmexp.execution.script_jobs import ScriptJob
from lmexp.execution.work import stored_result
from lmexp.settings.options import Options
from lmexp.store import Run, Store, Sweep, SweepKind, Tracking
from lmexp.terminal import say

KNOWN_LOWER_RATES = (2, 4, 8)  # the factors by which a search lowers a rate
TRIED_LOWER_RATES = (8, 512)


class ScriptWorkers:
    """It runs one job at a time, unless `workers` says more."""

    def __init__(self, options: Options, wandb: OwnWandb) -> None:
        self._options = options
        self._store = Store(options.store)
        self._stopping = threading.Event()
        count = _worker_count(options)
        self._workers = []
        for number in range(count):
            share = variables.share_of(number, count)
            self._workers.append(Worker(self._store, wandb, share, options.timeout, self._stopping))
        self._threads = ThreadPoolExecutor(count)
        self._news: SimpleQueue[Event | Future[None]] = SimpleQueue()
        self._idle = deque(self._workers)
        self._busy: dict[Future[None], Worker] = {}
        self._has_a_score = False
        self._errors_at_any_rate: set[str] = set()
        workspace.remove_abandoned()

    def run(self, assignment: Assignment, emit: Emit) -> list[Run]:
        """A script has no checkpoint, so a sweep can give up only between its runs."""
        jobs = [job for job in assignment.jobs if isinstance(job, ScriptJob)]
        emit(Planned({job.id: 1.0 for job in jobs}))
        runs: list[Run] = []
        for job in jobs:
            while not self._idle:
                self._relay(emit, runs)
            if runs:
                try:
                    emit(Waiting())
                except Exception:
                    self._finish_those_under_way(emit, runs)
                    raise
            worker = self._idle.popleft()
            future = self._threads.submit(self._carry_out, worker, job, assignment.sweep)
            self._busy[future] = worker
            future.add_done_callback(self._news.put)
        self._finish_those_under_way(emit, runs)
        return runs

    def close(self) -> None:
        self._stopping.set()
        self._threads.shutdown()
        for worker in self._workers:
            worker.close()

    def _finish_those_under_way(self, emit: Emit, runs: list[Run]) -> None:
        while self._busy:
            self._relay(emit, runs)

    def _relay(self, emit: Emit, runs: list[Run]) -> None:
        """Pass on one piece of news from the workers' threads, if there is any."""
        try:
            news = self._news.get(timeout=POLL_SECONDS)
        except Empty:
            return
        if isinstance(news, Future):
            self._idle.appendleft(self._busy.pop(news))
            news.result()  # which raises the thread's error, if it had one
            return
        if isinstance(news, Done):
            runs.append(news.run)
        emit(news)

    def _carry_out(self, worker: Worker, job: ScriptJob, sweep: Sweep) -> None:
        """Wait for any other process that has the job, and then run it if that is still needed."""
        while not self._stopping.is_set():
            with self._store.locked(job.id) as is_mine:
                if is_mine:
                    stored = None if self._options.force else stored_result(self._store, job.id)
                    if stored:
                        self._news.put(Done(stored, trained=False))
                    else:
                        self._run_job(worker, job, sweep)
                    return
            self._stopping.wait(POLL_SECONDS)
        raise Stopped

    def _run_job(self, worker: Worker, job: ScriptJob, sweep: Sweep) -> None:
        tracking = self._tracking(job, sweep)
        self._news.put(Started([job], {job.id: tracking}, step=0))

        def on_value(value: float) -> None:
            self._news.put(Progress([job.id], share=0.0, score=value))

        attempt = worker.attempt(job, tracking, on_value)
        self._has_a_score |= bool(attempt.curve)
        name_is_wrong = attempt.lacks_the_metric and not self._has_a_score
        if name_is_wrong and sweep.kind is not SweepKind.CHALLENGE:
            raise LmexpError(str(attempt.error))  # no other run would fare better

        run = self._publish(worker, job, tracking, attempt)
        if attempt.crashed and not name_is_wrong:
            divergence = self._as_divergence(worker, job, tracking, attempt)
            if divergence:
                run = self._publish(worker, job, tracking, divergence)
        self._news.put(Done(run))

    def _publish(self, worker: Worker, job: ScriptJob, tracking: Tracking, attempt: Attempt) -> Run:
        run = script_recording.record(job, tracking, attempt)
        keeps_old_result = run.status == "failed" and stored_result(self._store, job.id)
        if not keeps_old_result:
            assert worker.workspace
            written = worker.workspace.written()
            script_recording.publish(self._store, run, attempt, written, worker.secrets(job))
        return run

    def _as_divergence(
        self, worker: Worker, job: ScriptJob, tracking: Tracking, crash: Attempt
    ) -> Attempt | None:
        """A crash is divergence if the same run finishes at a lower rate, and crashes again here.

        Unlike a failure, that is never tried again, so an accident must not pass for it.
        """
        gist = f"{job.selection.snapshot.code_id} {crash.error}".partition("\n")[0]
        if "lr" not in job.settings or gist in self._errors_at_any_rate:
            return None
        say(f"{tracking.name} failed. Finding out whether its lr is to blame.")
        lower_rate = self._lower_rate_that_finishes(worker, job, tracking)
        if lower_rate is None:
            self._errors_at_any_rate.add(gist)
            return None
        again = worker.attempt(job, tracking, on_value=_ignore)
        if not again.crashed:
            return None
        reason = str(again.error).partition("\n")[0]
        note = f"it finishes at lr={lower_rate:g}, but here {reason}"
        return replace(again, status="diverged", error=None, note=note)

    def _lower_rate_that_finishes(
        self, worker: Worker, job: ScriptJob, tracking: Tracking
    ) -> float | None:
        rate = job.settings["lr"]
        assert isinstance(rate, float)
        for factor in KNOWN_LOWER_RATES:
            stored = stored_result(self._store, job.but(lr=_lowered(rate, factor)).id)
            if stored and stored.trained:
                return _lowered(rate, factor)
        for factor in TRIED_LOWER_RATES:
            trial = worker.attempt(job.but(lr=_lowered(rate, factor)), tracking, on_value=_ignore)
            if trial.status == "finished":
                return _lowered(rate, factor)
        return None

    def _tracking(self, job: ScriptJob, sweep: Sweep) -> Tracking:
        project, entity = self._options.wandb.place
        wandb_id = f"{job.id}-{uuid.uuid4().hex[:6]}"
        return Tracking(wandb_id, sweep.label(job.id), sweep.id, project, entity, weights=False)


def _worker_count(options: Options) -> int:
    if options.workers == "auto":
        return len(variables.visible_gpus()) or machine.cores()
    return options.workers or 1


def _lowered(rate: float, factor: int) -> float:
    return float(f"{rate / factor:.3g}")


def _ignore(value: float) -> None:
    """The values of a run that only checks a crash are not shown."""
