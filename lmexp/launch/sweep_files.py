"""The files that +sweep=NAME names."""

from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lmexp.errors import LmexpError, unknown
from lmexp.package import SWEEPS
from lmexp.parts.kinds import KINDS


class SweepFile(NamedTuple):
    config: DictConfig
    per_model: Any  # the settings for one model alone, by its name

    @property
    def gives_one_rate(self) -> bool:
        """Whether it sets one lr for all its runs, at its top or among its axes."""
        axes = self.config.hydra.sweeper.params
        if "lr" in axes:
            return isinstance(axes.lr, int | float)
        return "lr" in self.config


def paths() -> dict[str, Path]:
    """Return the files by name. One in ./sweeps hides a bundled one."""
    files = [*sorted(SWEEPS.glob("*.yaml")), *sorted(Path("sweeps").glob("*.yaml"))]
    return {file.stem: file for file in files}


def read(name: str) -> SweepFile:
    known = paths()
    if name not in known:
        raise unknown("sweep", name, known)
    try:
        config = DictConfig(OmegaConf.load(known[name]))
    except (YAMLError, OSError, ValueError, OmegaConfBaseException) as error:
        raise LmexpError(f"Cannot read the sweep file {known[name]}: {error}") from error
    # At the top of the file these would only name a part. Among the axes, they also load it.
    choices = {kind: config.pop(kind) for kind in KINDS if kind in config}
    config = DictConfig(OmegaConf.merge({"hydra": {"sweeper": {"params": choices}}}, config))
    per_model = config.pop("per_model", {})
    return SweepFile(config, per_model)
