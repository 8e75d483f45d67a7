"""Hashes of what code does, and of lmexp's own code as this process has loaded it."""

import ast
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from lmexp.paths import PACKAGE, digest, user_cache

_loaded: dict[Path, str] = {}  # each module's text when it was imported


def _outline(node: object) -> object:
    """Without the fields that are empty, which differ between versions of Python."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    filled = {k: v for k, v in ast.iter_fields(node) if v not in (None, []) and k != "kind"}
    return type(node).__name__, {name: _outline(value) for name, value in filled.items()}


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@cache
def meaning(text: str) -> str:
    """The same for texts that differ only in comments, docstrings or layout."""
    with suppress(SyntaxError, ValueError):
        if "__doc__" not in text:
            return digest(ascii(_outline(ast.parse(text))))
    return digest(text)


def as_loaded(file: Path) -> str:
    return _loaded.get(file) or file.read_text("utf-8")


def _matching(patterns: tuple[str, ...]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(PACKAGE.glob(pattern))]


@cache
def source_hash(*patterns: str) -> str:
    """Of the package's files that match. Parsing them all is slow, so the answer is kept."""
    texts = [*map(as_loaded, _matching(patterns))]
    kept = user_cache() / "hashes" / digest("".join(texts))
    with suppress(OSError):
        if known := kept.read_text():
            return known
    found = digest("".join(map(meaning, texts)))
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(found)
    return found


def outdated(*patterns: str) -> list[Path]:
    """The files that do something else now than the modules that were imported from them."""
    now = {file: file.read_text("utf-8") for file in _matching(patterns) if file in _loaded}
    edited = [file for file, text in now.items() if text != _loaded[file]]
    return [file for file in edited if meaning(now[file]) != meaning(_loaded[file])]


class _Witness:
    """Python asks it first for every module. It finds none, and notes the text of lmexp's."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        file = PACKAGE.parent / f"{name.replace('.', '/')}.py"
        if name.startswith("lmexp.") and file.exists():
            _loaded[file] = file.read_text("utf-8")
            source_hash.cache_clear()


sys.meta_path.insert(0, _Witness())
