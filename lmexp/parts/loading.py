"""A part's text with the user's files that it imports, executed with modules of its own, so that no
edit goes unseen and two versions of a file can train side by side."""

import builtins
import linecache
import os
import sys
import traceback
from collections.abc import Sequence
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from lmexp.package import PACKAGE, digest
from lmexp.parts import isolation
from lmexp.parts.blame import _OWN_FRAME, PartError, blamed
from lmexp.parts.source import Source, imported, text_of

_SYSTEM = (str(Path(os.__file__).parent), str(PACKAGE), "/proc", "/sys", "/etc", "/usr/share")
# What these open on a part's behalf is their own business.
_TOOLS = ("lmexp.", "linecache", "torch._dynamo", "torch._inductor", "numba")
_UNSEEN_READERS = ("safetensors", "h5py")  # they open files without telling Python
_NO_DATA = (
    "A run cannot keep a data file, so an edit to it would go unnoticed. Put its numbers in a "
    ".py file, and import that with a plain import statement."
)


@cache
def _is_installed(path: str) -> bool:
    folders = Path(path).absolute().parents
    if path.startswith(_SYSTEM) or any(f.name.endswith("-packages") for f in folders):
        return True
    return any(any(f.parent.glob(f"{f.name}-*.dist-info")) for f in folders)  # pip --target


def _refuse_data(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_WRONLY:
        return
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_globals.get("__name__", "").startswith(_TOOLS):
            return
        if own := _OWN_FRAME.fullmatch(frame.f_code.co_filename):
            path = os.fsdecode(arguments[0])
            if Path(path).is_file() and not _is_installed(path):
                raise PartError(f"{own[1]}, line {frame.f_lineno}, reads {path}. {_NO_DATA}")
            return


@cache
def _watch_files() -> None:
    sys.addaudithook(_refuse_data)


@cache
def _compiled(file: str, text: str) -> CodeType:
    name = f"<{file} {digest(text)}>"  # the file itself may have been edited since
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    return compile(text, name, "exec", dont_inherit=True)


class _Importer:
    """While `searching`, it reads the user's files from the disk. Otherwise it has the source's."""

    def __init__(self, source: Source, searching: bool) -> None:
        self.source, self.searching, self.texts = source, searching, dict(source.imports)
        self.found: dict[str, ModuleSpec] = {}
        self.modules: dict[str, ModuleType] = {}
        self.builtins = vars(builtins) | {"__import__": self._import}

    def _locate(self, name: str) -> ModuleSpec | None:
        """None unless it is one of the user's."""
        parent, _, last = name.rpartition(".")
        if parent:
            folders = self.found[parent].submodule_search_locations if self.file(parent) else None
            return PathFinder.find_spec(last, list(folders or ()))
        loaded = getattr(sys.modules.get(name), "__file__", None)
        if name in sys.stdlib_module_names or (loaded and _is_installed(loaded)):
            return None
        folders = [str(Path(self.source.path).absolute().parent), *sys.path, str(Path.cwd())]
        spec = PathFinder.find_spec(name, folders) or find_spec(name)  # an editable install
        places = spec and (spec.submodule_search_locations or [str(spec.origin)])
        return spec if places and not _is_installed(f"{next(iter(places))}/") else None

    def file(self, name: str) -> str | None:
        """The user's file for this module, if it is theirs."""
        stem = name.replace(".", "/")
        if self.searching and name not in self.found and (spec := self._locate(name)):
            self.found[name] = spec
            file = f"{stem}/__init__.py" if spec.submodule_search_locations else f"{stem}.py"
            self.texts[file] = text_of(Path(spec.origin)) if spec.origin else ""
        return next((f for f in (f"{stem}/__init__.py", f"{stem}.py") if f in self.texts), None)

    def _import(
        self, name: str, scope: Any = None, _: Any = None, items: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        name = resolve_name("." * level + name, scope["__package__"]) if level else name
        top = name.partition(".")[0]
        if top in _UNSEEN_READERS:
            raise PartError(f"{self.source.path} imports {top}, which reads files. {_NO_DATA}")
        if not self.file(top):
            if self._locate(top):
                raise ImportError(f"import your own '{top}' at the top of the file")
            return builtins.__import__(name, fromlist=items)
        module = self._module(name)
        for item in items or ():
            if not hasattr(module, item) and self.file(f"{name}.{item}"):
                self._module(f"{name}.{item}")
        return module if items else self.modules[top]

    def _module(self, name: str) -> ModuleType:
        parent, _, last = name.rpartition(".")
        holder = self._module(parent) if parent else None
        if name not in self.modules:
            if not (file := self.file(name)):
                raise ModuleNotFoundError(f"No module named '{name}'")
            origin = self.found[name].origin if self.searching else None
            module = self.run(name, file, self.texts[file], origin)
            if holder:
                setattr(holder, last, module)
        return self.modules[name]

    def run(self, name: str, file: str, text: str, origin: str | None = None) -> ModuleType:
        module = self.modules[name] = ModuleType(f"lmexp_{digest(text)}")
        sys.modules[module.__name__] = module  # dataclasses look their module up
        place = {"__file__": origin or str(Path(file).absolute()), "__package__": _package(file)}
        vars(module).update(place, __builtins__=self.builtins)
        exec(_compiled(file, text), vars(module))
        return module


def _package(file: str) -> str:
    return ".".join(Path(file).parts[:-1])


def execute(source: Source) -> ModuleType:
    """Afresh each time, so that no run finds what another has left. The caller isolates it."""
    if not source.bundled:
        _watch_files()
    with blamed(source):
        return _Importer(source, searching=False).run("", source.path, source.text)


@isolation.isolated()
def gather(main: Source) -> Source:
    """With the user's files that it imports. That takes executing it: it may add to sys.path."""
    importer, visited = _Importer(main, searching=True), set[str]()
    _watch_files()
    invalidate_caches()
    with blamed(main):
        importer.run("", main.path, main.text)
        while waiting := (importer.texts | main.files).keys() - visited:
            visited.add(file := min(waiting))
            for name in imported(importer.texts.get(file, main.text), _package(file)):
                importer.file(name)
    source = Source(main.path, main.text, tuple(sorted(importer.texts.items())))
    source.trust()
    return source
