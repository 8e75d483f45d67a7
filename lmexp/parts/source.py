"""The files of a part, and all else that its results depend on."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import platformdirs

from lmexp.errors import LmexpError
from lmexp.package import digest, meaning, source_hash
from lmexp.parts import installed
from lmexp.parts.reads import Read
from lmexp.parts.syntax import imported_names

_CODE_NAME = re.compile(r"<(.+) [0-9a-f]{16}>")


@dataclass(frozen=True)
class Source:
    """A part's text, with the user's files that it imports. A run keeps a copy of them all."""

    path: str  # as errors show it
    text: str
    imports: tuple[tuple[str, str], ...] = ()  # `import lib.act` gives ("lib/act.py", its text)
    bundled: bool = field(default=False, compare=False)
    # Where each file was read, by its path. That is from the current folder, if it is inside it.
    locations: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    # The variables and paths that it may read. It is None until `loading.with_reads` finds them.
    reads: frozenset[Read] | None = None
    # The key and value of each read that found something when this record was made.
    environment: tuple[tuple[str, str], ...] = field(init=False)

    def __post_init__(self) -> None:
        values = {read.key: read.value() for read in self.reads or ()}
        present = sorted((key, value) for key, value in values.items() if value is not None)
        object.__setattr__(self, "environment", tuple(present))

    @cached_property
    def files(self) -> dict[str, str]:
        """The text of each file by its path, with the part's own file first."""
        helpers = {path: text for path, text in self.imports if path != self.path}
        return {self.path: self.text} | helpers

    @cached_property
    def version(self) -> str:
        """A hash of its files, which ignores comments, docstrings and layout."""
        helpers = [(path, meaning(text)) for path, text in self.imports]
        return digest(repr([meaning(self.text), helpers]))

    @cached_property
    def packages(self) -> set[str]:
        """The top-level modules that it imports, but for the user's and the standard library."""
        modules = set()
        for text in self.files.values():
            modules |= {name.partition(".")[0] for name in imported_names(text)}
        user_modules = {path.removesuffix(".py").partition("/")[0] for path, _ in self.imports}
        return modules - user_modules - sys.stdlib_module_names

    @cached_property
    def surroundings(self) -> dict[str, str | None]:
        """The versions of the packages that it imports, and the values of what it may read."""
        versions = {name: installed.installed_version(name) for name in self.packages}
        if "lmexp" in versions:  # a checkout is edited without a change of version
            versions["lmexp"] = source_hash("**/*.py")
        return dict(self.environment) | versions

    def changed_reads(self, recorded: Mapping[str, str]) -> list[str]:
        """Return the keys of the reads whose values are not those that a run has recorded."""
        values = dict(self.environment)
        keys = sorted(read.key for read in self.reads or ())
        return [key for key in keys if values.get(key) != recorded.get(key)]

    def trust(self) -> None:
        """Note that these files are the user's own.

        The note is kept outside the store, because a store may come from anyone.
        """
        with suppress(OSError):
            self._trust_marker.parent.mkdir(parents=True, exist_ok=True)
            self._trust_marker.touch()

    @property
    def trusted(self) -> bool:
        return os.path.exists(self._trust_marker)  # noqa: PTH110 (which never raises)

    @property
    def _trust_marker(self) -> Path:
        exact_hash = hashlib.sha256(ascii([self.text, self.imports]).encode()).hexdigest()
        return platformdirs.user_data_path("lmexp") / "trusted" / exact_hash


def text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise LmexpError(f"Cannot read {path}: {error}. Save it as UTF-8 text.") from error


def code_name(path: str, text: str) -> str:
    """Return the file name to compile a part's text under. The real file may be edited later."""
    return f"<{path} {digest(text)}>"


def path_in(name: str) -> str | None:
    """Return the path within a `code_name`, or None if this is the name of other code."""
    match = _CODE_NAME.fullmatch(name)
    return match[1] if match else None
