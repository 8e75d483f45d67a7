"""Hydra keeps its state in the process, and lmexp's caller may be a Hydra app itself."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser import overrides_parser, overrides_visitor
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime, env_override
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf.errors import OmegaConfBaseException

from lmexp.commands.template import Template
from lmexp.errors import LmexpError
from lmexp.execution.precheck import precheck
from lmexp.launch import registry, scripts
from lmexp.launch.arguments import tidy
from lmexp.launch.hydra_errors import explain
from lmexp.models.parsing import Parts

HYDRA_VERSION = "1.3"
SINGLETONS: tuple[type, ...] = (GlobalHydra, HydraConfig, JobRuntime, VersionBase)
RAISE_ERRORS = {"HYDRA_FULL_ERROR": "1"}  # without it, Hydra prints them and exits


@contextmanager
def fresh_hydra(
    arguments: list[str], parts: Parts, template: Template | None = None
) -> Iterator[list[str]]:
    """Give one command a Hydra of its own, which knows the parts that its arguments name.

    It yields the arguments as Hydra should get them, and also puts those in sys.argv.
    """
    if sys.flags.optimize:
        _restore_asserts()
    callers_argv = sys.argv
    with _callers_state_set_aside(), env_override(RAISE_ERRORS), closing(precheck):
        try:
            if template:
                words = tidy(scripts.with_values_kept(arguments, template))
                scripts.register(words, template)
            else:
                words = registry.register(tidy(arguments), parts)
            sys.argv = ["lmexp", *words]
            yield words
        except (HydraException, OmegaConfBaseException) as error:
            raise explain(error, parts) from error
        except ValueError as error:
            if "Config group override must be a string" in str(error):
                raise LmexpError(
                    "experiment, data and Hydra's other groups each take a name, and not null or a "
                    "number. To get a group's default, leave it out of the command."
                ) from error
            if " --" not in str(error):  # this is all that marks Hydra's complaints about its flags
                raise
            raise LmexpError(f"{error}. --hydra-help lists these flags.") from error
        finally:
            sys.argv = callers_argv


@contextmanager
def _callers_state_set_aside() -> Iterator[None]:
    Plugins.instance()  # plugins add their configs only once, so they must be in the copy below
    configs = ConfigStore.instance()
    callers_configs = configs.repo
    configs.repo = _with_groups_copied(callers_configs)
    instances = Singleton._instances
    callers_instances = {kind: instances.pop(kind) for kind in SINGLETONS if kind in instances}
    try:
        yield
    finally:
        configs.repo = callers_configs
        for kind in SINGLETONS:
            instances.pop(kind, None)
        instances.update(callers_instances)


def _with_groups_copied(group: dict[str, Any]) -> dict[str, Any]:
    """Copy a group of configs and the groups within it, such as hydra/launcher."""
    return {
        name: _with_groups_copied(node) if isinstance(node, dict) else node
        for name, node in group.items()
    }


def _restore_asserts() -> None:
    """Hydra's parser does work inside assert statements, which `python -O` leaves out."""
    path = overrides_visitor.__file__
    with_asserts = compile(Path(path).read_bytes(), path, "exec", optimize=0)
    exec(with_asserts, vars(overrides_visitor))
    vars(overrides_parser)["HydraOverrideVisitor"] = overrides_visitor.HydraOverrideVisitor
