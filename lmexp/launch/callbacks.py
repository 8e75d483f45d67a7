"""What Hydra expects of a launcher: that it makes the sweep's folder, and tells the callbacks."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from lmexp.execution.jobs import Job
from lmexp.launch.command import Command
from lmexp.launch.composing import Composer, without_hydra
from lmexp.store import Run
from lmexp.workflows.plan import Results


def job_return(job: Job, run: Run | None) -> JobReturn:
    """Return what Hydra gets back for a job: its loss, if it has a run."""
    overrides = list(job.overrides.values())
    loss = run.loss if run else None
    return JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=loss)


class HydraCallbacks:
    """A workflow's Listener, for the batches that lmexp's own workers run."""

    def __init__(
        self, context: HydraContext, master: DictConfig, compose: Composer, command: Command
    ) -> None:
        self._callbacks = context.callbacks
        self._master = master
        self._compose = compose
        self._command = command
        self._started: list[tuple[Job, DictConfig]] = []

    def before_batch(self, jobs: Sequence[Job], first_number: int) -> None:
        with self._command.reader.store.writing():
            Path(self._master.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
        if not self._master.hydra.callbacks:  # composing a whole config is slow
            return
        for number, job in enumerate(jobs, first_number):
            config = self._compose.whole(list(job.overrides.values()), number)
            self._started.append((job, config))
            self._callbacks.on_job_start(config=config, task_function=self._command)

    def after_batch(self, results: Results) -> None:
        for job, config in self._started:
            returned = job_return(job, results.get(job.id))
            returned.cfg = without_hydra(config.copy())
            returned.hydra_cfg = OmegaConf.masked_copy(config, "hydra")
            self._callbacks.on_job_end(config=config, job_return=returned)
        self._started.clear()
