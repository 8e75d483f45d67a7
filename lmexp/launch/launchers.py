"""Hydra's launchers as an executor. Each job trains in a LaunchedJob, wherever that is sent."""

import math
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher

from lmexp.execution.events import Done, Emit, Planned, Waiting
from lmexp.execution.executor import Assignment
from lmexp.execution.jobs import Job
from lmexp.execution.script_jobs import ScriptJob
from lmexp.launch import slurm
from lmexp.launch.launched_job import LaunchedJob
from lmexp.settings.options import Options
from lmexp.store import Run, Store
from lmexp.terminal import say

MAX_ARRAY = 1000  # jobs at a time, since Slurm by default refuses over 1,001


class LauncherExecutor:
    def __init__(
        self, launcher: Launcher, task_function: LaunchedJob, store: Store, options: Options
    ) -> None:
        self._launcher = launcher
        self._task_function = task_function
        self._store = store
        self._options = options
        self._before: dict[str, Run | None] = {}  # what the store had for each job of the batch

    def run(self, assignment: Assignment, emit: Emit) -> list[Run]:
        jobs = assignment.jobs
        self._task_function.sweep_id = assignment.sweep.id
        self._task_function.options = self._options
        self._task_function.script_jobs = {j.id: j for j in jobs if isinstance(j, ScriptJob)}
        self._before = {job.id: self._store.intact(job.id) for job in jobs}
        emit(Planned({job.id: 1.0 for job in jobs}))
        for start in range(0, len(jobs), MAX_ARRAY):
            array = jobs[start : start + MAX_ARRAY]
            if slurm.uses_submitit(self._launcher):
                self._submit(array, assignment.first_number + start, emit)
            else:
                self._launch(array, assignment.first_number + start)
        new_runs = [self._new_run(job) for job in jobs]
        return [run for run in new_runs if run]

    def close(self) -> None:
        """Nothing outlasts a call of `run`."""

    def _new_run(self, job: Job) -> Run | None:
        """The store says whether a job has finished, whatever the launcher returns."""
        run = self._store.intact(job.id)
        return None if run == self._before[job.id] else run

    def _launch(self, jobs: Sequence[Job], first_number: int) -> None:
        try:
            for returned in self._launcher.launch(_overrides(jobs), first_number):
                _report_failure(returned)
        except Exception as error:
            if not isinstance(error, BrokenExecutor) or len(jobs) == 1:
                _report_error(error)
                return
            # joblib drops all its jobs when one worker dies, so close in on the culprit.
            half = math.ceil(len(jobs) / 2)
            self._launch(jobs[:half], first_number)
            self._launch(jobs[half:], first_number + half)

    def _submit(self, jobs: Sequence[Job], first_number: int, emit: Emit) -> None:
        """Wait for every job of an array. If the sweep ends first, cancel those that are left."""
        try:
            array = slurm.Array(self._launcher, _overrides(jobs), first_number)
        except Exception as error:  # such as a cluster that refuses
            _report_error(error)
            return
        try:
            while array.unfinished:
                for place in array.newly_ended():
                    self._collect(array, place, jobs[place], emit)
                # A script has no checkpoint, so a spent budget must not cancel its runs.
                if array.unfinished and not self._task_function.script_jobs:
                    emit(Waiting())
        finally:
            array.cancel()

    def _collect(self, array: slurm.Array, place: int, job: Job, emit: Emit) -> None:
        try:
            _report_failure(array.returned(place))
        except Exception as error:  # such as a cluster that lost the job
            _report_error(error)
        run = self._new_run(job)
        if run:
            emit(Done(run, trained=False))


def _overrides(jobs: Sequence[Job]) -> list[list[str]]:
    """A champion's command need not be the one that Hydra knows, so a script's job goes by id."""
    overrides = []
    for job in jobs:
        if isinstance(job, ScriptJob):
            overrides.append([f"+job='{job.id}'"])
        else:
            overrides.append(list(job.overrides.values()))
    return overrides


def _report_failure(returned: JobReturn) -> None:
    if returned.status == JobStatus.FAILED:
        say(f"A job failed: {returned._return_value}")


def _report_error(error: Exception) -> None:
    say(f"The launcher reports: {str(error).strip()}")
