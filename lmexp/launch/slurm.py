"""Submit an array of jobs for Hydra's submitit launcher, to Slurm or to this machine.

The launcher's own `launch` keeps the jobs' handles to itself. It gives up at the first lost job
while the others still run, and cannot cancel any. So lmexp submits the launcher's jobs itself.
"""

import time
from dataclasses import fields
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher

POLL_SECONDS = 0.5


def uses_submitit(launcher: Launcher) -> bool:
    return type(launcher).__module__.startswith("hydra_plugins.hydra_submitit_launcher.")


class Array:
    """Jobs that have been submitted together. A job is known by its place among them."""

    def __init__(self, launcher: Any, overrides: list[list[str]], first_number: int) -> None:
        _make_sweep_folder(launcher.config.hydra.sweep)
        count = len(overrides)
        numbers = range(first_number, first_number + count)
        # In each task, submitit calls the launcher with one item from each of these lists.
        self._handles = _submitter(launcher).map_array(
            launcher,
            overrides,
            ["hydra.sweep.dir"] * count,
            numbers,
            [f"job_id_for_{number}" for number in numbers],
            [Singleton.get_state()] * count,
        )
        self.unfinished = set(range(count))

    def newly_ended(self) -> list[int]:
        """Wait a moment, and return the jobs that have ended since the last call."""
        time.sleep(POLL_SECONDS)
        ended = [place for place in sorted(self.unfinished) if self._handles[place].done()]
        self.unfinished.difference_update(ended)
        return ended

    def returned(self, place: int) -> JobReturn:
        """Return what an ended job gave back. It raises if the job was lost."""
        return self._handles[place].results()[0]

    def cancel(self) -> None:
        """Cancel the jobs that have not ended."""
        from submitit import SlurmJob

        for place in self.unfinished:
            handle = self._handles[place]
            if isinstance(handle, SlurmJob):  # one scancel of the array's own id ends all its tasks
                array_id = handle.job_id.partition("_")[0]
                SlurmJob(handle.paths.folder, array_id).cancel(check=False)
                return
            handle.cancel(check=False)


def _make_sweep_folder(sweep: Any) -> None:
    folder = Path(str(sweep.dir))
    folder.mkdir(parents=True, exist_ok=True)
    if "mode" in sweep:
        folder.chmod(int(str(sweep.mode), 8))


def _submitter(launcher: Any) -> Any:
    """Return submitit's executor, with the resources that `hydra.launcher` asks for."""
    from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
    from submitit import AutoExecutor

    cluster = launcher._EXECUTOR  # "slurm" or "local"
    for_any_cluster = {setting.name for setting in fields(BaseQueueConf)}
    parameters = {}
    for name, value in launcher.params.items():
        parameters[name if name in for_any_cluster else f"{cluster}_{name}"] = value
    folder = parameters.pop("submitit_folder")
    requeues = f"{cluster}_max_num_timeout"
    at_creation = {requeues: parameters.pop(requeues)} if requeues in parameters else {}
    submitter = AutoExecutor(folder, cluster, **at_creation)
    submitter.update_parameters(**parameters)
    return submitter
