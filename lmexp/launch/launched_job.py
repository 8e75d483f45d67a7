"""The task function that another launcher sends to each job's own process."""

from contextlib import closing
from dataclasses import dataclass

from omegaconf import DictConfig

from lmexp.errors import LmexpError
from lmexp.execution.workers import Workers
from lmexp.launch.composing import resolved
from lmexp.launch.jobs import JobReader
from lmexp.models.parsing import Parts
from lmexp.tracking.mirror import Mirror
from lmexp.workflows.batches import BatchRunner
from lmexp.workflows.plan import raise_if_runs_failed


@dataclass
class LaunchedJob:
    """It trains one run of a sweep that another process has recorded, and will answer."""

    parts: Parts
    sweep_id: str = ""  # Hydra wants the task function before there is a sweep

    def __call__(self, config: DictConfig) -> float:
        reader = JobReader(self.parts, prechecks=False)
        job = reader.read(resolved(config))
        sweep = reader.store.sweep(self.sweep_id)
        if job.id not in sweep.runs:
            raise LmexpError("lmexp, a package or the word list is not as where the sweep began.")
        options = reader.options.model_copy(update={"shard": None})  # the sweep has applied that
        with (
            closing(Mirror(reader.store, options.wandb.mode)) as mirror,
            closing(Workers(options)) as workers,
        ):
            runner = BatchRunner(workers, mirror, reader.store, options)
            (run,) = runner.run(sweep, [job])
            runner.wait_for_wandb()
        raise_if_runs_failed(runner.results, with_reasons=False)
        return run.val_nll
