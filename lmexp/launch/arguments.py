"""Smooth over the corners of Hydra's command line."""

import os
import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

# Their values are the user's own text, which may hold anything that Hydra's grammar reserves.
_TEXT: tuple[str, ...] = (
    "data.path",
    "data.column",
    "data.url",
    "store",
    "wandb.project",
    "wandb.entity",
)
_TEXT += ("data.val_path", "data.test_path", "data.weight", "init_from", "name")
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
        elif key in _TEXT and not re.fullmatch(r"""|(['"]).*\1""", value):
            whole = not multirun or key in ("store", "name") or Path(value).expanduser().exists()
            argument = f"{key}={','.join(map(_quoted, [value] if whole else value.split(',')))}"
        if argument not in _MULTIRUN:
            tidied.append(argument)
    return tidied
