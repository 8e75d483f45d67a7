"""lmexp's own files: where they are, and hashes of what their code does as it was loaded."""

import ast
import hashlib
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent
# A checkout keeps conf/ and sweeps/ beside the package; a wheel carries them inside it.
_ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
CONF = _ROOT / "conf"
SWEEPS = _ROOT / "sweeps"


def user_cache() -> Path:
    return platformdirs.user_cache_path("lmexp")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def near(path: Path) -> Path:
    """From the current folder, if it is in there."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


_loaded: dict[Path, str] = {}  # each module's text when it was imported


def _outline(node: object) -> object:
    """Without the fields that are empty, which differ between versions of Python."""
    if isinstance(node, list):
        docstrings = [n for n in node if type(n) is ast.Expr and type(n.value) is ast.Constant]
        return [_outline(item) for item in node if item not in docstrings]
    if not isinstance(node, ast.AST):
        return node
    filled = {k: v for k, v in ast.iter_fields(node) if v not in (None, []) and k != "kind"}
    return type(node).__name__, {name: _outline(value) for name, value in filled.items()}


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


def refresh() -> None:
    """Take notice of the files that were edited or imported since the last call."""
    source_hash.cache_clear()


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
