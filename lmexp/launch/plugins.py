"""lmexp's Hydra launcher, and the sweeper that spares it Hydra's slow check of each job.

Every Hydra program in the environment imports this file, so the slow imports wait for a sweep.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins import launcher, sweeper
from hydra.types import HydraContext
from omegaconf import DictConfig

if TYPE_CHECKING:
    from lmexp.launch.configs import Jobs
    from lmexp.launch.driver import Driver

PLUGIN = "hydra_plugins.lmexp_plugin"


class Launcher(launcher.Launcher):
    """Under another sweeper, its batches form one sweep, which ends with the command."""

    __module__ = PLUGIN  # Hydra looks a plugin up under this name

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.context, self.master, self.command = hydra_context, config, task_function

    @cached_property
    def driver(self) -> Driver:
        from lmexp.launch.driver import Driver

        return Driver(self.context, self.master, self.command)

    def launch(self, job_overrides: Jobs, initial_job_idx: int) -> Sequence[JobReturn]:
        return self.driver.launch(job_overrides)


class Sweeper(sweeper.Sweeper):
    __module__ = PLUGIN

    def __init__(self, params: dict[str, str] | None) -> None:
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        from lmexp.launch.command import Member
        from lmexp.launch.driver import Driver

        member = Member(task_function.parse.known)
        chosen = Plugins.instance().instantiate_launcher(hydra_context, member, config)
        other = None if isinstance(chosen, Launcher) else (chosen, member)
        self.driver = Driver(hydra_context, config, task_function, other)

    def sweep(self, arguments: list[str]) -> Any:
        from lmexp.launch import configs
        from lmexp.launch.driver import run_challenge, settle
        from lmexp.store import SweepKind

        driver = self.driver
        given = [*(f"{key}={value}" for key, value in self.params.items()), *arguments]
        axes = configs.parse(given, driver.context.config_loader)
        if driver.command.kind == SweepKind.TUNE:
            from lmexp.launch.tuning import prepare

            return driver.follow(prepare(driver, axes).search())
        if driver.command.kind == SweepKind.CHALLENGE:
            return run_challenge(driver, axes)
        jobs = configs.expand(axes)
        driver.command.identify(driver.compose(jobs[0]))
        return settle(driver, jobs) if driver.command.options.settle else [driver.launch(jobs)]
