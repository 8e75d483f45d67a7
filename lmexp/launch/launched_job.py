"""The task function that another launcher sends to each job's own process."""

from contextlib import closing
from dataclasses import dataclass, field

from omegaconf import DictConfig

from lmexp.errors import LmexpError
from lmexp.execution.executor import Executor
from lmexp.execution.jobs import Job
from lmexp.execution.script_jobs import ScriptJob
from lmexp.execution.script_workers import ScriptWorkers
from lmexp.launch.composing import resolved
from lmexp.launch.jobs import JobReader
from lmexp.models.parsing import Parts
from lmexp.settings.options import Options
from lmexp.store import Store
from lmexp.tracking.mirror import Mirror
from lmexp.tracking.scripts import ScriptWandb
from lmexp.workflows.batches import BatchRunner
from lmexp.workflows.plan import raise_if_runs_failed


@dataclass
class LaunchedJob:
    """It trains one run of a sweep that another process has recorded, and will answer."""

    parts: Parts
    sweep_id: str = ""  # Hydra wants the task function before there is a sweep
    options: Options | None = None  # the sweep's, which a script's job takes from here
    script_jobs: dict[str, ScriptJob] = field(default_factory=dict)  # of the batch, by id

    def __call__(self, config: DictConfig) -> float:
        if self.options and self.script_jobs:
            workers = ScriptWorkers(self.options, ScriptWandb(self.options.wandb.mode))
            return self._run(self.script_jobs[config.job], self.options, workers)
        reader = JobReader(self.parts, prechecks=False)
        job = reader.read(resolved(config))
        return self._run(job, reader.options, reader.executor())

    def _run(self, job: Job, options: Options, executor: Executor) -> float:
        store = Store(options.store)
        options = options.model_copy(update={"shard": None})  # the sweep has applied that
        with closing(Mirror(store, options.wandb.mode)) as mirror, closing(executor):
            sweep = store.sweep(self.sweep_id)
            if job.id not in sweep.runs:
                raise LmexpError(
                    "lmexp, a package or the word list is not as where the sweep began."
                )
            runner = BatchRunner(executor, mirror, store, options)
            (run,) = runner.run(sweep, [job])
            runner.wait_for_wandb()
        raise_if_runs_failed(runner.results, with_reasons=False)
        return run.loss
