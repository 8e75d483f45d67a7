"""Smooth over the corners of Hydra's command line, and put its errors in the user's terms."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from lmexp.errors import LmexpError, unknown
from lmexp.models import families
from lmexp.models.families import Parts
from lmexp.parts.cells import part_of
from lmexp.parts.part import KINDS
from lmexp.paths import CONF, digest
from lmexp.settings.fields import flatten
from lmexp.store.folder import Store
from lmexp.terminal import override

# Their values are the user's own text, which may hold anything that Hydra's grammar reserves.
_TEXT: tuple[str, ...] = (
    "data.path",
    "data.column",
    "data.url",
    "store",
    "wandb.project",
    "wandb.entity",
)
_TEXT += ("data.val_path", "data.test_path", "data.weight", "init_from", "name", "data_id")
_MULTIRUN = ("-m", "--multirun")
_PRINTING = ("-c", "--cfg", "-i", "--info")


def _quoted(text: str) -> str:
    plain = re.fullmatch(
        r"0|[1-9]\d*|(?!(true|false|inf|nan)$)[a-z/][\w./-]*", text, re.ASCII | re.I
    )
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


@contextmanager
def explained(parts: Parts) -> Iterator[None]:
    """`parts` is read only when there is an error."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error, parts) from error
    except ValueError as error:
        if " --" not in str(error):
            raise
        raise LmexpError(f"{error}. --hydra-help lists these flags.") from error


def _explain(error: Exception, parts: Parts) -> LmexpError:
    text = str(error)
    if match := re.search(r"Could not override '((?!hydra)[^']+)'", text):
        own = [key for part in parts.values() for key in part.helps()]
        own += () if any(kind == "model" for kind, _ in parts) else families.MLP_HELPS
        return families.unknown_setting(match[1], own)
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
