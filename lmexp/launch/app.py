"""Carry out a command line through Hydra, in this process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser import overrides_parser, overrides_visitor
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import OmegaConf

from lmexp.data.splits import load
from lmexp.launch import configs, manual
from lmexp.launch.arguments import tidy
from lmexp.launch.command import Abort, Command
from lmexp.launch.compose import resolved
from lmexp.launch.explanations import explained
from lmexp.models.families import Parser
from lmexp.paths import CONF
from lmexp.settings.spec import RunSpec
from lmexp.terminal import say_once

_FULL_ERROR = "HYDRA_FULL_ERROR"  # with it, errors are raised instead of being printed by Hydra


@contextmanager
def _own_hydra(arguments: list[str]) -> Iterator[None]:
    """Hydra's state belongs to the process, and lmexp's caller may be a Hydra app itself."""
    if sys.flags.optimize:
        _restore_asserts()
    Plugins.instance()  # they add their configs only once, so before the copy below
    store, singletons = ConfigStore.instance(), Singleton._instances
    argv, repo, full_error = sys.argv, store.repo, os.environ.get(_FULL_ERROR)
    kinds: tuple[type, ...] = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
    theirs = {kind: singletons.pop(kind) for kind in kinds if kind in singletons}
    store.repo = {k: dict(v) if isinstance(v, dict) else v for k, v in repo.items()}
    sys.argv, os.environ[_FULL_ERROR] = ["lmexp", *arguments], "1"
    models: list[str] = []
    try:
        with explained(models):
            models += configs.register(arguments)
            yield
    finally:
        sys.argv, store.repo = argv, repo
        del os.environ[_FULL_ERROR]
        os.environ.update({_FULL_ERROR: full_error} if full_error else {})
        for kind in kinds:
            singletons.pop(kind, None)
        singletons.update(theirs)


def _restore_asserts() -> None:
    """Hydra's parser does work inside assert statements, which `python -O` leaves out."""
    path, module = overrides_visitor.__file__, vars(overrides_visitor)
    exec(compile(Path(path).read_bytes(), path, "exec", optimize=0), module)
    vars(overrides_parser)["HydraOverrideVisitor"] = module["HydraOverrideVisitor"]


def compose_spec(arguments: list[str]) -> RunSpec:
    """The run that these overrides describe."""
    overrides = tidy(arguments)
    with _own_hydra(overrides), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return Parser()(resolved(hydra.compose("config", overrides)))[0]


def run(arguments: list[str], *, tune: bool = False, quiet: bool = False) -> str | None:
    """Returns the sweep's id, unless the arguments only ask for something to be printed."""
    load.cache_clear()  # a word list may have changed since the last command
    say_once.cache_clear()
    command = Command(tune, quiet)
    OmegaConf.register_new_resolver("lmexp_help", manual.resolver(tune), replace=True)
    try:
        with command, _own_hydra(tidy(["-m", *arguments] if tune else arguments)):
            hydra.main(str(CONF), "config", version_base="1.3")(command)()
    except Abort as abort:
        raise abort.error from abort.error.__cause__
    return command.sweep_id
