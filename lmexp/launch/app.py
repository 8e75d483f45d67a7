"""The Hydra app: its task function, its sweep files and its error messages."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lmexp.errors import LmexpError, unknown
from lmexp.launch import SWEEP_VARIABLE
from lmexp.launch.arguments import tidy
from lmexp.launch.compose import resolved
from lmexp.launch.manual import help_text
from lmexp.launch.plugins import PLUGIN
from lmexp.paths import CONF, SWEEPS
from lmexp.process import exit_on_error
from lmexp.spec import RunSpec, flatten, parse, unknown_setting


def train(config: DictConfig) -> float:
    """Train one run unless the store has it. Returns validation NLL; infinity if there is none."""
    from lmexp.launch.session import Session

    hydra_config = HydraConfig.get()
    alone = hydra_config.mode == RunMode.RUN and SWEEP_VARIABLE not in os.environ
    with exit_on_error() if alone else nullcontext():  # before Hydra adds its own complaint
        if alone and "sweep" in hydra_config.runtime.choices:
            raise LmexpError("+sweep describes several runs. Add -m to the command.")
        session = Session.prepare([resolved(config)], [], list(hydra_config.overrides.task), None)
        session.train()
        return session.conclude().get(session.jobs[0].id, float("inf"))


def sweep_files() -> dict[str, Path]:
    """By name. A file in ./sweeps hides a bundled one."""
    return {
        file.stem: file
        for folder in (SWEEPS, Path("sweeps"))
        for file in sorted(folder.glob("*.yaml"))
    }


def _help(_root_: DictConfig) -> str:
    """Hydra asks for it with the composed config, so it shows the values in force."""
    settings = {key: _root_[key] for key in _root_ if key != "hydra"}
    return help_text(flatten(resolved(OmegaConf.create(settings))), sweep_files())


def register(arguments: list[str]) -> None:
    configs = ConfigStore.instance()
    configs.store("lmexp", {"_target_": f"{PLUGIN}.Launcher"}, group="hydra/launcher")
    sweeper = {"_target_": f"{PLUGIN}.Sweeper", "params": None}
    configs.store("lmexp", sweeper, group="hydra/sweeper")
    OmegaConf.register_new_resolver("lmexp_help", _help, replace=True)
    files = sweep_files()
    for argument in arguments:
        key, _, name = argument.partition("=")
        if key == "sweep":
            raise LmexpError(f"A sweep is added with a plus: -m +sweep={name}")
        if key == "+sweep":
            if name not in files:
                raise unknown("sweep", name, files)
            try:
                configs.store(name, OmegaConf.load(files[name]), group="sweep", package="_global_")
            except (YAMLError, OSError, ValueError, OmegaConfBaseException) as error:
                raise LmexpError(f"Cannot read the sweep file {files[name]}: {error}") from error


def _explain(error: Exception) -> LmexpError:
    text = str(error)
    if match := re.search(r"Could not override '((?!hydra)[^']+)'", text):
        return unknown_setting(match[1])
    if match := re.search(r"Could not (?:find|load) '([\w/]+)/([^']*)'", text):
        if (CONF / match[1]).is_dir() and not match[1].startswith("hydra"):
            return unknown(
                match[1], match[2], [file.stem for file in (CONF / match[1]).glob("*.yaml")]
            )
        return LmexpError(
            f"{match[0]}. The launchers are lmexp, basic, joblib (pip install '.[joblib]'), and "
            "slurm, submitit_slurm and submitit_local (pip install '.[slurm]')."
        )
    if match := re.search(r"Ambiguous value for argument '(.*)'", text):
        return LmexpError(f"{match[1]} gives several values. Add -m to sweep over them.")
    text = text.partition("\nConfig search path")[0].partition("\nSee http")[0].strip()
    culprit = f" in '{error.override}'" if getattr(error, "override", None) else ""  # type: ignore[attr-defined]
    return LmexpError(f"{text}{culprit}\nSettings are given as key=value; --help lists them.")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error) from error
    except ValueError as error:
        if " --" not in str(error):
            raise
        raise LmexpError(f"{error}. --hydra-help lists these flags.") from error


def compose_spec(arguments: list[str]) -> RunSpec:
    """The run that these overrides describe."""
    register(arguments)
    with _explained(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return parse(resolved(hydra.compose("config", tidy(arguments))))[0]


def run(arguments: list[str]) -> None:
    sys.argv[1:] = tidy(arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come here instead of being printed by Hydra
    register(arguments)
    with _explained():
        hydra.main(str(CONF), "config", version_base="1.3")(train)()
