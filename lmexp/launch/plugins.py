"""lmexp's Hydra launcher, and the sweeper that spares it Hydra's slow check of each job."""

import math
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins import launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from lmexp.errors import LmexpError
from lmexp.launch import session
from lmexp.launch.compose import Composer
from lmexp.terminal import say

MAX_JOBS = 100_000
PLUGIN = "hydra_plugins.lmexp_plugin"


def _prepare(
    context: HydraContext, config: DictConfig, jobs: Sequence[Sequence[str]]
) -> session.Session:
    compose = Composer(context.config_loader, config)
    # Every job has the same overrides in the same order.
    swept = [
        texts[0].lstrip("+").partition("=")[0]
        for texts in zip(*jobs, strict=True)
        if len(set(texts)) > 1
    ]
    command = ["-m", *config.hydra.overrides.task]
    name = config.hydra.runtime.choices.get("sweep")
    return session.Session.prepare(
        (compose(job, i) for i, job in enumerate(jobs)), swept, command, name
    )


class Launcher(launcher.Launcher):
    __module__ = PLUGIN  # Hydra looks a plugin up under this name

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.config = hydra_context, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        current = _prepare(self.context, self.config, job_overrides)
        current.train()
        scores = current.conclude()
        return [
            JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=scores.get(job.id))
            for overrides, job in zip(job_overrides, current.jobs, strict=True)
        ]


class Sweeper(BasicSweeper):
    __module__ = PLUGIN

    def sweep(self, arguments: list[str]) -> Any:
        assert self.hydra_context and self.launcher and self.config is not None
        parser = OverridesParser.create(self.hydra_context.config_loader)
        parsed = parser.parse_overrides([*self._parse_config(), *arguments])
        last = {override.key_or_group: override for override in parsed}  # the command line wins
        sizes = {
            key: len(list(islice(override.sweep_string_iterator(), MAX_JOBS + 1)))
            for key, override in last.items()
            if override.is_discrete_sweep()
        }
        if "sweep" in sizes:
            raise LmexpError("+sweep takes one name. Run the sweeps one after the other.")
        if not 0 < math.prod(sizes.values()) <= MAX_JOBS:
            raise LmexpError(
                f"A sweep holds from 1 to {MAX_JOBS:,} jobs, and this one is outside that limit. "
                f"Change the values of {', '.join(sizes)}."
            )
        jobs = self.split_arguments(
            [o for o in parsed if o.key_or_group not in sizes or o is last[o.key_or_group]], None
        )[0]
        if isinstance(self.launcher, Launcher):
            return [self.launcher.launch(jobs, 0)]

        # Another launcher trains through the task function; the sweep is still opened and closed here.
        current = _prepare(self.hydra_context, self.config, jobs)
        overrides = {
            job.id: job_overrides for job, job_overrides in zip(current.jobs, jobs, strict=True)
        }
        member = f"+hydra.job.env_set.{session.SWEEP_VARIABLE}='{current.sweep.id}'"
        pending = current.pending()
        batch = [[*overrides[job.id], member] for job in pending]
        returns = []
        try:
            for some in self.split_overrides_to_chunks(batch, self.max_batch_size) if batch else ():
                returns.append(self.launcher.launch(some, sum(map(len, returns))))
        except Exception as error:  # such as a cluster that refused or lost a job
            say(f"The launcher stopped: {error}")
        outcomes = (outcome for some in returns for outcome in some)
        for job, outcome in zip_longest(pending, outcomes):
            if outcome is None or outcome.status != JobStatus.COMPLETED:
                current.failed.add(job.id)
        current.conclude()
        return returns
