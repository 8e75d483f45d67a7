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
from lmexp.fingerprints import source_hash
from lmexp.launch import configs, manual
from lmexp.launch.arguments import explained, tidy
from lmexp.launch.command import Abort, Command
from lmexp.launch.compose import resolved
from lmexp.models.families import Parser, Parts
from lmexp.paths import CONF
from lmexp.settings.spec import RunSpec
from lmexp.store.records import Kind
from lmexp.terminal import say_once

_FULL_ERROR = "HYDRA_FULL_ERROR"  # with it, errors are raised instead of being printed by Hydra


@contextmanager
def _own_hydra(arguments: list[str], parts: Parts) -> Iterator[list[str]]:
    """Hydra's state belongs to the process, and lmexp's caller may be a Hydra app itself."""
    if sys.flags.optimize:
        _restore_asserts()
    Plugins.instance()  # they add their configs only once, so before the copy below
    store, singletons = ConfigStore.instance(), Singleton._instances
    argv, repo, full_error = sys.argv, store.repo, os.environ.get(_FULL_ERROR)
    kinds: tuple[type, ...] = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
    theirs = {kind: singletons.pop(kind) for kind in kinds if kind in singletons}
    store.repo = {k: dict(v) if isinstance(v, dict) else v for k, v in repo.items()}
    os.environ[_FULL_ERROR] = "1"
    try:
        with explained(parts):
            sys.argv = ["lmexp", *configs.register(tidy(arguments), parts)]
            yield sys.argv[1:]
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
    parts: Parts = {}
    with (
        _own_hydra(arguments, parts) as words,
        hydra.initialize_config_dir(str(CONF), version_base="1.3"),
    ):
        return Parser(parts)(resolved(hydra.compose("config", words)))[0]


def run(
    arguments: list[str], kind: Kind = "grid", *, quiet: bool = False, parts: Parts | None = None
) -> Command:
    """`parts` are those that are in no file."""
    for remembered in (load, say_once, source_hash):  # files may have changed since the last one
        remembered.cache_clear()
    words, parts = arguments if kind == "grid" else ["-m", *arguments], parts or {}
    OmegaConf.register_new_resolver("lmexp_help", manual.resolver(kind, parts), replace=True)
    try:
        with _own_hydra(words, parts), Command(kind, parts, quiet) as command:
            hydra.main(str(CONF), "config", version_base="1.3")(command)()
    except Abort as abort:
        raise abort.error from abort.error.__cause__
    return command
