"""lmexp's Hydra launcher, and the sweeper that spares it Hydra's slow check of each job.

Every Hydra program in the environment imports this file, so the slow imports wait for a sweep.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins import launcher, sweeper
from hydra.types import HydraContext
from omegaconf import DictConfig

PLUGIN = "hydra_plugins.lmexp_plugin"  # where shim.py is installed


class Launcher(launcher.Launcher):
    """It runs the batches of another sweeper. lmexp's own sweeper needs only to see its type."""

    __module__ = PLUGIN  # Hydra looks a plugin up under this name

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._setup = hydra_context, config, task_function
        self._multirun: Any = None

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from lmexp.launch.multirun import Multirun

        if self._multirun is None:
            self._multirun = Multirun(*self._setup)
        return self._multirun.launch(job_overrides, initial_job_idx)


class Sweeper(sweeper.Sweeper):
    """Hydra hands it a command that has -m, and it passes that on to `Multirun.sweep`."""

    __module__ = PLUGIN

    def __init__(self, params: dict[str, str] | None) -> None:
        self._params = params or {}  # the axes of a sweep file

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        from lmexp.launch.launched_job import LaunchedJob
        from lmexp.launch.multirun import Multirun

        launched_job = LaunchedJob(task_function.parts)
        chosen = Plugins.instance().instantiate_launcher(hydra_context, launched_job, config)
        other_launcher = None if isinstance(chosen, Launcher) else (chosen, launched_job)
        self._multirun = Multirun(hydra_context, config, task_function, other_launcher)

    def sweep(self, arguments: list[str]) -> Any:
        from_the_file = [f"{key}={value}" for key, value in self._params.items()]
        return self._multirun.sweep([*from_the_file, *arguments])
