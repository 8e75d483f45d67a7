"""What a command and the code that it reaches call by name: files, modules and paths.

This reads text in any language, so it finds too much sooner than too little.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from lmexp.commands.file_kinds import PROGRAMS, suffix_of

_WORD = re.compile(r"[\w-]+")
_IMPORT_LINE = re.compile(r"(?m)^[ \t]*(?:import|from) .*")
_CALLS_LMEXP = re.compile(r"lmexp\.(challenge|train|run_challenge|run_sweep)|from lmexp import")
_ONE_MODULE = re.compile(r"(?m)(?:(?:^|[;:])[ \t]*from|(?:^|\s)-m)\s+(\w+)")
_MODULES = re.compile(r"(?m)(?:^|[;:])[ \t]*import ([\w., \t]+)")
_FAR_PATH = re.compile(r"""(?<![^\s"'=:,(\[])((?:/(?=\w)|~/|\.\./)[^\s"'`:,;()\[\]{}<>|*$]+)""")
_QUOTED_FAR_PATH = re.compile(r"""["']((?:/(?=\w)|~/|\.\./)[^"'\n]+)["']""")
_CALLED_BY_FULL_NAME = (".sh", ".bash", ".zsh", ".sbatch", ".slurm")
_HOME = re.compile(r"""(?:\$HOME|\$\{HOME\})"?(?=/)""")
_HOME_IN_PYTHON = re.compile(r"""Path\.home\(\)((?:\s*/\s*["'][^"'\n]+["'])+)""")
_USER = re.compile(r"\$USER\b|\$\{USER\}")
_VARIABLE = re.compile(
    r"""(?:\$\{?|\benv[.:]|(?i:env|environ|environ\.get|env::var)[(\[{]\s*["']?)([A-Z]\w*)"""
)
COMMAND = "the command"


class Mention(NamedTuple):
    path: str
    where: str  # the file that has it, or COMMAND


class Mentions:
    def __init__(self, arguments: Sequence[str], code: Mapping[str, str]) -> None:
        self._arguments = arguments
        self.command = "\n".join(arguments)
        # The user's loop around lmexp is no part of the script.
        loops = {path for path, text in code.items() if _is_a_loop(path, text)}
        self.reached = _reached_files(self.command, code, loops)  # each one's text, by its path
        self.loops = loops - self.reached.keys()
        self.text = "\n".join([self.command, *self.reached.values()])

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    @cached_property
    def script_folders(self) -> set[str]:
        """The folders of the programs that the command itself names."""
        files = [PurePosixPath(path) for path in self.reached if suffix_of(path) in PROGRAMS]
        return {str(file.parent) for file in files if self.command_names(file.name)}

    def names(self, name: str) -> bool:
        """Say whether the name of a file, or a piece of a path, is spelled out anywhere."""
        first_word = _WORD.search(name)
        if first_word and first_word[0] not in self.words:  # which is quick, and usual
            return False
        return _spells(self.text, name)

    def command_names(self, name: str) -> bool:
        return _spells(self.command, name)

    def builds_names_with(self, suffix: str) -> bool:
        """Say whether some name is put together, as in *.csv, f"{split}.csv" or name + ".csv"."""
        return suffix in self._built_suffixes

    @cached_property
    def _built_suffixes(self) -> set[str]:
        return set(re.findall(r"""(?:(?:[*?}]|%\d*[sd]|\$\w)[\w-]*|["'])(\.\w+)""", self.text))

    @cached_property
    def variables(self) -> set[str]:
        """The environment variables that are read by name."""
        return set(_VARIABLE.findall(self.text))

    def far_paths(self) -> Iterator[Mention]:
        """Yield the paths that are absolute, or that lead out of the current folder."""
        for argument in self._arguments:
            value = argument.partition("=")[2] or argument
            if value.startswith(("/", "../")):  # as a whole, it may have spaces
                yield Mention(value, COMMAND)
        for where, text in {COMMAND: self.command, **self.reached}.items():
            spelled = _with_home_spelled_out(text)
            for path in _FAR_PATH.findall(spelled) + _QUOTED_FAR_PATH.findall(spelled):
                yield Mention(path, where)


def imports_in(text: str) -> set[str]:
    """Return the top-level Python modules that are imported or run."""
    modules = set(_ONE_MODULE.findall(text))
    for listing in _MODULES.findall(text):
        modules.update(re.findall(r"(?:^|,)\s*(\w+)", listing))
    return modules


def _with_home_spelled_out(text: str) -> str:
    """Write $HOME/code and Path.home() / "code" as ~/code, and $USER as the user's name."""

    def as_one_path(match: re.Match[str]) -> str:
        parts = re.findall(r"""["']([^"']+)["']""", match[1])
        return '"~/' + "/".join(parts) + '"'

    text = _HOME_IN_PYTHON.sub(as_one_path, text)
    text = _USER.sub(lambda _: os.getenv("USER", "$USER"), text)
    return _HOME.sub("~", text)


def _spells(text: str, name: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text))


def _reached_files(command: str, code: Mapping[str, str], loops: set[str]) -> dict[str, str]:
    """Follow names from the command. If it names no file, as `make` does, any may be reached."""
    command_words = set(_WORD.findall(command))
    reached = {path: text for path, text in code.items() if _is_named(path, command, command_words)}
    if not reached:
        return {path: text for path, text in code.items() if path not in loops}
    newest = reached
    while newest:
        text = "\n".join(newest.values())
        words = set(_WORD.findall(text))
        imported = set(_WORD.findall(" ".join(_IMPORT_LINE.findall(text))))
        newest = {}
        for path in code.keys() - reached.keys():
            if _is_named(path, text, imported if path in loops else words):
                newest[path] = code[path]
        newest = dict(sorted(newest.items()))
        reached = reached | newest
    return reached


def _is_a_loop(path: str, text: str) -> bool:
    is_a_script = suffix_of(path) in (".py", *_CALLED_BY_FULL_NAME)
    return is_a_script and "lmexp" in text and bool(_CALLS_LMEXP.search(text))


def _is_named(path: str, text: str, words: set[str]) -> bool:
    """A module or a config is also reached through its folder."""
    file = PurePosixPath(path)
    if suffix_of(path) in _CALLED_BY_FULL_NAME:
        return _spells(text, file.name)
    return file.name.lstrip(".").partition(".")[0] in words or file.parent.name in words
