"""A command line or a Python call, carried out through Hydra in this process."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser import overrides_parser, overrides_visitor
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lmexp.data.splits import load
from lmexp.errors import LmexpError, unknown
from lmexp.launch import configs
from lmexp.launch.command import Abort, Command
from lmexp.launch.configs import resolved
from lmexp.models import parsing
from lmexp.models.parsing import Parser, Parts
from lmexp.package import CONF, digest, refresh
from lmexp.parts.cells import part_of
from lmexp.parts.finding import built_in
from lmexp.parts.kinds import KINDS
from lmexp.settings.spec import RunSpec
from lmexp.settings.values import flatten
from lmexp.store import Store, SweepKind
from lmexp.terminal import say_once
from lmexp.wording import override

# Their values are the user's own text, which may hold anything that Hydra's grammar reserves.
_TEXT = {f"data.{key}" for key in ("path", "val_path", "test_path", "column", "weight", "url")}
_TEXT |= {"store", "name", "init_from", "data_id", "wandb.project", "wandb.entity"}
_MULTIRUN = ("-m", "--multirun")
_PRINTING = ("-c", "--cfg", "-i", "--info")


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"(?ai)0|[1-9]\d*|(?!(true|false|inf|nan)$)[a-z/][\w./-]*", text)
    return text if plain else QuotedString(text, Quote.single).with_quotes()


def tidy(arguments: list[str]) -> list[str]:
    """Quote paths and names, and let -m stand anywhere."""
    multirun = any(argument in (*_MULTIRUN, "settle=true") for argument in arguments)
    # Hydra refuses -m beside the flags that only print the config.
    tidied = ["-m"] * (multirun and not any(a.split("=")[0] in _PRINTING for a in arguments))
    for argument in arguments:
        key, _, value = argument.partition("=")
        if value == "None" and (key not in _TEXT or os.getenv("WANDB_SWEEP_ID")):
            argument = f"{key}=null"  # as a W&B agent writes it
        elif key in _TEXT and not re.fullmatch(r"""|(.*,)?(['"]).*\2(,.*)?""", value):
            whole = not multirun or key in ("store", "name") or Path(value).expanduser().exists()
            argument = f"{key}={','.join(map(_quoted, [value] if whole else value.split(',')))}"
        if argument not in _MULTIRUN:
            tidied.append(argument)
    return tidied


def _explain(error: Exception, parts: Parts) -> LmexpError:
    text = str(error)
    if match := re.search(r"Could not override '((?!hydra)[^']+)'", text):
        own = [key for part in parts.values() for key in part.helps()]
        own += () if any(kind == "model" for kind, _ in parts) else parsing.MLP_HELPS
        return parsing.unknown_setting(match[1], own)
    if match := re.search(r"Could not (?:find|load) '([\w/]+)/([^']*)'", text):
        if (CONF / match[1]).is_dir() and not match[1].startswith("hydra"):
            return unknown(match[1], match[2], built_in(match[1]))
        return LmexpError(
            f"{match[0]}. The launchers are lmexp, basic, joblib (pip install '.[joblib]'), and "
            "slurm, submitit_slurm and submitit_local (pip install '.[slurm]')."
        )
    if match := re.search(r"Ambiguous value for argument '(.*)'", text):
        return LmexpError(f"{match[1]} gives several values. Add -m to sweep over them.")
    text = text.partition("\nConfig search path")[0].partition("\nSee http")[0].strip()
    culprit = f" in '{error.override}'" if getattr(error, "override", None) else ""  # type: ignore[attr-defined]
    return LmexpError(f"{text}{culprit}\nSettings are given as key=value; --help lists them.")


def from_python(settings: dict[str, Any], store: Store) -> tuple[list[str], Parts]:
    """Keyword settings as overrides, and the parts that were given as objects."""
    flat: dict[str, Any] = flatten(settings)
    if (words := flat.pop("words", None)) is not None:
        words = [None] if isinstance(words, str | os.PathLike) else list(words)
        if not all(isinstance(word, str) for word in words):
            raise LmexpError("words is a list of strings. For a file, give data={'path': FILE}.")
        content = json.dumps(words)
        store.write(name := f"words/{digest(content)}.json", content.encode())
        flat["data.path"] = store.shown / name
    overrides, parts = [], Parts()
    for key, given in flat.items():
        texts = []
        for value in (
            given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        ):
            if key in KINDS and callable(value):
                own, value = part_of(key, value), value.__name__
                if parts.setdefault((key, value), own) != own:
                    raise LmexpError(f"Two of the {key}s are named {value}. Rename one.")
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            texts.append(override(key, value).partition("=")[2])
        overrides.append(f"{'+sweep' if key == 'sweep' else key}={','.join(texts)}")
    return overrides, parts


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
        sys.argv = ["lmexp", *configs.register(tidy(arguments), parts)]
        yield sys.argv[1:]
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error, parts) from error
    except ValueError as error:
        if " --" not in str(error):
            raise
        raise LmexpError(f"{error}. --hydra-help lists these flags.") from error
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
    parts: Parts = {}
    with (
        _own_hydra(arguments, parts) as words,
        hydra.initialize_config_dir(str(CONF), version_base="1.3"),
    ):
        return Parser(parts)(resolved(hydra.compose("config", words)))[0]


def run(
    arguments: list[str],
    kind: SweepKind = SweepKind.GRID,
    *,
    quiet: bool = False,
    parts: Parts | None = None,
) -> Command:
    """`parts` are those that are in no file."""
    for remembered in (load, say_once):  # files may have changed since the last one
        remembered.cache_clear()
    refresh()
    words, parts = arguments if kind == SweepKind.GRID else ["-m", *arguments], parts or {}
    explain = partial(configs.help_text, kind, parts)
    OmegaConf.register_new_resolver("lmexp_help", explain, replace=True)
    try:
        with _own_hydra(words, parts), Command(kind, parts, quiet) as command:
            hydra.main(str(CONF), "config", version_base="1.3")(command)()
    except Abort as abort:
        raise abort.error from abort.error.__cause__
    return command
