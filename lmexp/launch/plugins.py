"""lmexp's Hydra launcher, and the sweeper that spares it Hydra's slow check of each job.

Every Hydra program in the environment imports this file, so the slow imports wait for a sweep.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins import launcher, sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from lmexp.errors import LmexpError
from lmexp.launch import SWEEP_VARIABLE
from lmexp.launch.compose import Composer
from lmexp.terminal import say

if TYPE_CHECKING:
    from lmexp.launch.session import Session

MAX_JOBS = 100_000
PLUGIN = "hydra_plugins.lmexp_plugin"
Jobs = Sequence[Sequence[str]]  # each job's overrides


def _prepare(context: HydraContext, config: DictConfig, jobs: Jobs) -> Session:
    from lmexp.launch.session import Session

    compose = Composer(context.config_loader, config)
    # Every job sets the same keys in the same order.
    varied = (texts[0] for texts in zip(*jobs, strict=True) if len(set(texts)) > 1)
    return Session.prepare(
        (compose(job, number) for number, job in enumerate(jobs)),
        swept=[text.lstrip("+").partition("=")[0] for text in varied],
        command=["-m", *config.hydra.overrides.task],
        name=config.hydra.runtime.choices.get("sweep"),
    )


class Launcher(launcher.Launcher):
    __module__ = PLUGIN  # Hydra looks a plugin up under this name

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.config = hydra_context, config

    def launch(self, job_overrides: Jobs, initial_job_idx: int) -> Sequence[JobReturn]:
        session = _prepare(self.context, self.config, job_overrides)
        session.train()
        scores = session.conclude()
        return [
            JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=scores.get(job.id))
            for overrides, job in zip(job_overrides, session.jobs, strict=True)
        ]


class Sweeper(sweeper.Sweeper):
    __module__ = PLUGIN

    def __init__(self, params: dict[str, str] | None) -> None:
        self.params = params or {}

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.master = hydra_context, config
        self.chosen = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        jobs = self._grid([*(f"{key}={value}" for key, value in self.params.items()), *arguments])
        return [
            self.chosen.launch(jobs, 0)
            if isinstance(self.chosen, Launcher)
            else self._delegate(jobs)
        ]

    def _grid(self, arguments: list[str]) -> Jobs:
        parsed = OverridesParser.create(self.context.config_loader).parse_overrides(arguments)
        last = {
            override.get_key_element(): override for override in parsed
        }  # the command line wins
        sizes = {
            key: len(list(islice(override.sweep_string_iterator(), MAX_JOBS + 1)))
            for key, override in last.items()
            if override.is_discrete_sweep()
        }
        if not 0 < math.prod(sizes.values()) <= MAX_JOBS:
            raise LmexpError(
                f"A sweep holds from 1 to {MAX_JOBS:,} jobs, and this one is outside that limit. "
                f"Change the values of {', '.join(sizes)}."
            )
        return BasicSweeper.split_arguments(list(last.values()), None)[0]

    def _delegate(self, jobs: Jobs) -> Sequence[JobReturn]:
        """Another launcher trains through the task function; the sweep opens and closes here."""
        session = _prepare(self.context, self.master, jobs)
        overrides = {job.id: own for job, own in zip(session.jobs, jobs, strict=True)}
        member = f"+hydra.job.env_set.{SWEEP_VARIABLE}='{session.sweep.id}'"
        pending, outcomes = session.pending(), []
        try:
            if pending:
                outcomes = list(
                    self.chosen.launch([[*overrides[job.id], member] for job in pending], 0)
                )
        except Exception as error:  # such as a cluster that refused or lost a job
            say(f"The launcher stopped: {error}")
        for job, outcome in zip_longest(pending, outcomes):
            if outcome is None or outcome.status != JobStatus.COMPLETED:
                session.failed.add(job.id)
        session.conclude()
        return outcomes
