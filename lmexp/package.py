"""lmexp's own files: where they are, and hashes of their code as this process has loaded it.

A notebook can go on running a module after its file was edited, and most modules are imported only
at their first use. So the files are looked over now and then. If a module was imported between two
looks and its file stayed as it was, the file's text is known to be the module's.
"""

import ast
import hashlib
import sys
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent
# A checkout keeps conf/ and sweeps/ beside the package; a wheel carries them inside it.
_ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
CONF = _ROOT / "conf"
SWEEPS = _ROOT / "sweeps"


def user_cache() -> Path:
    return platformdirs.user_cache_path("lmexp")


def near(path: Path) -> Path:
    """Return the path from the current folder if it is inside it, and otherwise as it is."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


@lru_cache(maxsize=4096)
def meaning(text: str) -> str:
    """Hash Python code so that comments, docstrings and layout make no difference."""
    if "__doc__" in text:  # the code may use its docstrings
        return digest(text)
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return digest(text)
    return digest(ascii(_outline(tree)))


def _outline(node: object) -> object:
    """Turn a syntax tree into plain lists and dictionaries, without its docstrings."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = {}
    for name, value in ast.iter_fields(node):
        # Versions of Python differ in their empty fields, and `kind` is the u of u"text".
        if value not in (None, []) and name != "kind":
            fields[name] = _outline(value)
    return type(node).__name__, fields


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@dataclass(frozen=True)
class _LoadedModule:
    spec: ModuleSpec  # each import or reload makes a new one
    text: str
    # If the file was edited around the time of the import, the text may not be the module's. Then
    # this is a random word that enters every hash, so that none can equal that of other code.
    doubt: str


_lock = threading.Lock()
_loaded: dict[Path, _LoadedModule] = {}
_edit_times: dict[Path, int] = {}  # as they were at the last look


def _look_over(files: Iterable[Path]) -> None:
    """Note the text of each of these files whose module has been imported since the last look."""
    with _lock:
        is_first_look = not _edit_times
        for file in files:
            with suppress(FileNotFoundError):  # an editor's temporary file
                edit_time = file.stat().st_mtime_ns
                was_edited = not is_first_look and _edit_times.get(file) != edit_time
                _note_import(file, was_edited)
                _edit_times[file] = edit_time


def _note_import(file: Path, was_edited: bool) -> None:
    names = file.with_suffix("").parts[len(PACKAGE.parts) - 1 :]
    module = sys.modules.get(".".join(names).removesuffix(".__init__"))
    spec = getattr(module, "__spec__", None)
    if spec is None:
        return
    if file in _loaded and _loaded[file].spec is spec:
        return
    doubt = uuid.uuid4().hex if was_edited else ""
    _loaded[file] = _LoadedModule(spec, file.read_text("utf-8"), doubt)


def refresh() -> None:
    """Call this when a command starts, since files may have been edited or reloaded."""
    _look_over(PACKAGE.rglob("*.py"))
    _source_hash.cache_clear()


def as_loaded(file: Path) -> str:
    """Return the text of a module as it was imported, or as it would be imported now."""
    _look_over([file])
    return _text_as_loaded(file)


def _text_as_loaded(file: Path) -> str:
    return _loaded[file].text if file in _loaded else file.read_text("utf-8")


def _matching(patterns: tuple[str, ...]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(PACKAGE.glob(pattern))]


def source_hash(*patterns: str) -> str:
    """Hash the code of the package's files that match, as it is loaded."""
    return _source_hash(patterns, len(sys.modules))


@lru_cache(maxsize=32)
def _source_hash(patterns: tuple[str, ...], n_modules: int) -> str:
    """`n_modules` is part of the cache's key, so that any import leads to another look."""
    files = _matching(patterns)
    _look_over(files)
    code_hash = _hash_of_texts([_text_as_loaded(file) for file in files])
    doubts = "".join(_loaded[file].doubt for file in files if file in _loaded)
    return digest(code_hash + doubts) if doubts else code_hash


def _hash_of_texts(texts: list[str]) -> str:
    """Parsing many files is slow, so the answer is kept in the user's cache."""
    cache_file = user_cache() / "hashes" / digest("".join(texts))
    with suppress(OSError):
        if cached := cache_file.read_text():
            return cached
    code_hash = digest("".join(meaning(text) for text in texts))
    with suppress(OSError):
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        cache_file.write_text(code_hash)
    return code_hash


def outdated(*patterns: str) -> list[Path]:
    """Return the matching files that may do something else now than their imported modules."""
    files = _matching(patterns)
    _look_over(files)
    return [file for file in files if file in _loaded and _is_outdated(file)]


def _is_outdated(file: Path) -> bool:
    module = _loaded[file]
    if module.doubt:
        return True
    text = file.read_text("utf-8")
    return text != module.text and meaning(text) != meaning(module.text)


refresh()  # the first look, before any module that computes is imported
