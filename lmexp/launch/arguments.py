"""Make a command line, or the arguments of a Python call, into what Hydra's grammar expects."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from lmexp.errors import LmexpError
from lmexp.models.parsing import Parts
from lmexp.package import digest
from lmexp.parts.cells import part_of
from lmexp.parts.kinds import KINDS
from lmexp.settings.values import flatten
from lmexp.store import Folder, Store
from lmexp.wording import quoted_value

# The values of these are the user's own text, which may hold anything that the grammar reserves.
TEXT_KEYS = {
    "data.path",
    "data.val_path",
    "data.test_path",
    "data.column",
    "data.weight",
    "data.url",
    "data_id",
    "init_from",
    "name",
    "store",
    "wandb.entity",
    "wandb.project",
}
NEVER_SWEPT = {"name", "store"}  # so a comma in these is part of the text
MULTIRUN_FLAGS = ("-m", "--multirun")
PRINTING_FLAGS = ("-c", "--cfg", "-i", "--info")
NEEDS_NO_QUOTES = re.compile(r"(?ai)0|[1-9]\d*|(?!(true|false|inf|nan)$)[a-z/][\w./-]*")
ALREADY_QUOTED = re.compile(r"""(.*,)?(['"]).*\2(,.*)?""")
ONE_QUOTED_TEXT = re.compile(r"'([^'\\]|\\.)*'", re.DOTALL)


def tidy(arguments: list[str]) -> list[str]:
    """Quote paths and names, and move -m to the front, so that it may stand anywhere."""
    is_multirun = any(argument in (*MULTIRUN_FLAGS, "settle=true") for argument in arguments)
    only_prints = any(argument.partition("=")[0] in PRINTING_FLAGS for argument in arguments)
    tidied = [_tidied(word, is_multirun) for word in arguments if word not in MULTIRUN_FLAGS]
    if is_multirun and not only_prints:  # Hydra refuses -m beside those flags
        return ["-m", *tidied]
    return tidied


def _tidied(argument: str, is_multirun: bool) -> str:
    key, _, value = argument.partition("=")
    if key == "note" and value != "null":
        return f"note={as_plain_text(value)}"
    if value == "None" and (key not in TEXT_KEYS or os.getenv("WANDB_SWEEP_ID")):
        return f"{key}=null"  # a W&B agent writes null as Python does
    if key not in TEXT_KEYS or not value or ALREADY_QUOTED.fullmatch(value):
        return argument
    is_one_value = not is_multirun or key in NEVER_SWEPT or Path(value).expanduser().exists()
    texts = [value] if is_one_value else value.split(",")
    return f"{key}={','.join(map(_quoted, texts))}"


def as_plain_text(value: str) -> str:
    """Quote a sentence, unless Python or a printed command has, and keep OmegaConf from its ${."""
    if ONE_QUOTED_TEXT.fullmatch(value):
        return re.sub(r"(?<!\\)\$\{", r"\\${", value)
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return QuotedString(escaped, Quote.single).with_quotes()


def _quoted(text: str) -> str:
    if NEEDS_NO_QUOTES.fullmatch(text):
        return text
    return QuotedString(text, Quote.single).with_quotes()


def from_python(
    overrides: Sequence[str], store: Folder, keywords: dict[str, Any]
) -> tuple[list[str], Parts]:
    """Return the command line for a Python call, and the parts that were given as objects."""
    keywords = dict(keywords)
    ending = _command_words(keywords.pop("command", None))
    words = [word for word in overrides if word not in MULTIRUN_FLAGS]
    for word in words:
        if word.startswith("-"):
            raise LmexpError(f"Settings are given as key=value, and {word} is a flag.")
    named_stores = [word.removeprefix("store=") for word in words if word.startswith("store=")]
    if named_stores:
        store = named_stores[-1]
    else:
        words.append(f"store={os.fspath(store)}")

    settings: dict[str, Any] = flatten(keywords)
    word_list = settings.pop("words", None)
    if word_list is not None:
        settings["data.path"] = _save_words(word_list, Store(store))
    parts: Parts = {}
    keyword_words = [_override(key, given, parts) for key, given in settings.items()]
    return ["-m", *keyword_words, *words, *ending], parts


def _command_words(command: str | Sequence[object] | None) -> list[str]:
    """Return the user's own command after its --. A string is parted as a shell would part it."""
    if command is None:
        return []
    if not isinstance(command, str):
        return ["--", *map(str, command)]
    try:
        return ["--", *shlex.split(command)]
    except ValueError as error:
        raise LmexpError(f"Cannot read the command: {error}. Give it as a list.") from error


def _save_words(words: Any, store: Store) -> Path:
    """Keep the list in the store, so that it is read like any file, now and later."""
    not_a_list = LmexpError("words is a list of strings. For a file, give data={'path': FILE}.")
    if isinstance(words, str | os.PathLike):
        raise not_a_list
    words = list(words)
    if not all(isinstance(word, str) for word in words):
        raise not_a_list
    content = json.dumps(words)
    name = f"words/{digest(content)}.json"
    store.write(name, content.encode())
    return store.shown / name


def _override(key: str, given: Any, parts: Parts) -> str:
    """Write a keyword as an override. A class or function among its values is added to `parts`."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(given) if is_several else [given]
    texts = []
    for value in values:
        if key in KINDS and callable(value):
            texts.append(quoted_value(_add_part(key, value, parts)))
        elif isinstance(value, os.PathLike):
            texts.append(quoted_value(os.fspath(value)))
        else:
            texts.append(quoted_value(value))
    name = "+sweep" if key == "sweep" else key
    return f"{name}={','.join(texts)}"


def _add_part(kind: str, definition: Any, parts: Parts) -> str:
    """Return the name by which overrides can choose it."""
    part = part_of(kind, definition)
    name = definition.__name__
    if parts.setdefault((kind, name), part) != part:
        raise LmexpError(f"Two of the {kind}s are named {name}. Rename one.")
    return name
