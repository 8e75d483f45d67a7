"""A part's files."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import platformdirs

from lmexp.package import digest, meaning
from lmexp.parts.blame import PartError
from lmexp.parts.installed import installed_version


@dataclass(frozen=True)
class Source:
    """It needs torch and nothing of lmexp. A run keeps it, and `lmexp export` copies it."""

    path: str  # as errors show it
    text: str
    imports: tuple[tuple[str, str], ...] = ()  # `import lib.act` gives ("lib/act.py", its text)
    bundled: bool = field(default=False, compare=False)
    environment: tuple[tuple[str, str], ...] = field(init=False)  # the variables that it may read

    def __post_init__(self) -> None:
        texts = [text for text in self.files.values() if "environ" in text or "getenv" in text]
        quoted = {n.value for text in texts for n in _nodes(text) if isinstance(n, ast.Constant)}
        found = sorted((f"${k}", digest(os.environ[k])) for k in os.environ if k in quoted)
        object.__setattr__(self, "environment", tuple(found))

    @cached_property
    def files(self) -> dict[str, str]:
        return {self.path: self.text} | {k: v for k, v in self.imports if k != self.path}

    @cached_property
    def version(self) -> str:
        helpers = [(name, meaning(text)) for name, text in self.imports]
        return digest(repr([meaning(self.text), helpers]))

    @cached_property
    def surroundings(self) -> dict[str, str | None]:
        """The versions of the packages that it imports, and the environment that it may read."""
        own = {name.removesuffix(".py").partition("/")[0] for name, _ in self.imports}
        found: dict[str, str | None] = dict(self.environment)
        for text in self.files.values():
            names = {name.partition(".")[0] for name in imported(text, "")}
            found |= {n: installed_version(n) for n in names - own - sys.stdlib_module_names}
        return found

    @property
    def _mark(self) -> Path:
        whole = hashlib.sha256(ascii([self.text, self.imports]).encode()).hexdigest()
        return platformdirs.user_data_path("lmexp") / "trusted" / whole

    def trust(self) -> None:
        """A store may come from anyone, so what was the user's own is noted outside it."""
        with suppress(OSError):
            self._mark.parent.mkdir(parents=True, exist_ok=True)
            self._mark.touch()

    @property
    def trusted(self) -> bool:
        return os.path.exists(self._mark)  # noqa: PTH110 (which never raises)


def _nodes(text: str) -> list[ast.AST]:
    with suppress(SyntaxError, ValueError):  # executing it says so
        return list(ast.walk(ast.parse(text)))
    return []


def imported(text: str, package: str) -> Iterator[str]:
    """Each name that may be a module that the text imports, even inside a function."""
    for node in _nodes(text):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [above, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise PartError(f"Cannot read {path}: {error}. Save it as UTF-8 text.") from error
