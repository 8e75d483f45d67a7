"""Execute a part's files as modules of their own, apart from those that Python has imported.

Python's own import would keep the first version of a user's file that it saw. This way no edit goes
unseen, and two versions of a file can train side by side.
"""

import builtins
import linecache
import marshal
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NoReturn

from lmexp.package import digest, near
from lmexp.parts import watching
from lmexp.parts.installed import is_installed
from lmexp.parts.source import code_name, text_of

_UNWATCHED_READERS = ("safetensors", "h5py")  # they open files without telling Python


def package_of(path: str) -> str:
    return ".".join(Path(path).parts[:-1])


def _compiled(path: str, text: str) -> CodeType:
    """Return a new copy of the code. `torch.compile` ties a code object to one module's globals."""
    code: CodeType = marshal.loads(_bytecode(path, text))
    return code


@cache
def _bytecode(path: str, text: str) -> bytes:
    name = code_name(path, text)
    # Tracebacks take their lines from here.
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    return marshal.dumps(compile(text, name, "exec", dont_inherit=True))


class Importer:
    """It executes a source, and serves its imports of the user's files from the source's copies."""

    def __init__(self, log: watching.ReadLog) -> None:
        self._log = log
        self._top_level_has_run = False
        self.source = log.source
        self.texts = dict(self.source.imports)  # by path, such as "lib/act.py"
        self._modules: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self._import, watching.LOG_NAME: log}

    def execute(self) -> ModuleType:
        module = self._execute("", self.source.path, self.source.text)
        self._top_level_has_run = True
        return module

    def path_of(self, name: str) -> str | None:
        """Return the path of this module's text, or None if it is not one of the user's."""
        stem = name.replace(".", "/")
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if path in self.texts:
                return path
        return None

    def _file_attribute(self, name: str, path: str) -> str:
        return str(Path(path).absolute())

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Stand in for `__import__` in the part's files."""
        if level:
            name = resolve_name("." * level + name, globals["__package__"])
        top_level = name.partition(".")[0]
        if top_level in _UNWATCHED_READERS:
            problem = f"{self.source.path} imports {top_level}, which reads files."
            self._log.refuse(f"{problem} {watching.NO_DATA}")
        if not self.path_of(top_level):
            if self._locate_top_level(top_level):
                self._reject_file_not_kept(top_level)
            return builtins.__import__(name, fromlist=fromlist or ())
        module = self.module(name)
        if not fromlist:
            return self._modules[top_level]
        for item in fromlist:
            submodule = f"{name}.{item}"
            if not hasattr(module, item) and self.path_of(submodule):
                self.module(submodule)
        return module

    def _reject_file_not_kept(self, name: str) -> NoReturn:
        advice = f"import your own '{name}' at the top of the file"
        if self._top_level_has_run and self._log.is_for_training:
            self._log.refuse(f"{self.source.path} needs a file that a run cannot keep: {advice}.")
        # The file was not there when the source was gathered, so it is not there for this source.
        raise ImportError(advice)

    def module(self, name: str) -> ModuleType:
        """Return one of the user's modules, which is executed at its first use."""
        parent_name, _, last_name = name.rpartition(".")
        parent = self.module(parent_name) if parent_name else None
        if name in self._modules:
            return self._modules[name]
        path = self.path_of(name)
        if not path:
            raise ModuleNotFoundError(f"No module named '{name}'")
        module = self._execute(name, path, self.texts[path])
        if parent:
            setattr(parent, last_name, module)
        return module

    def _execute(self, name: str, path: str, text: str) -> ModuleType:
        module = ModuleType(f"lmexp_{digest(text)}")
        module.__file__ = self._file_attribute(name, path)
        module.__package__ = package_of(path)
        vars(module)["__builtins__"] = self._builtins
        self._modules[name] = module
        sys.modules[module.__name__] = module  # a dataclass looks up its module there
        exec(_compiled(path, text), vars(module))
        return module

    def _locate_top_level(self, name: str) -> ModuleSpec | None:
        """Find a module on the disk, and return None unless it is one of the user's."""
        imported_from = getattr(sys.modules.get(name), "__file__", None)
        if imported_from and is_installed(imported_from):
            return None
        if name in sys.stdlib_module_names:
            spec = find_spec(name)  # a file on sys.path can hide the standard library's
        else:
            part_folder = Path(self.source.path).absolute().parent
            folders = [str(part_folder), *sys.path, str(Path.cwd())]
            # Only the second search finds an editable install.
            spec = PathFinder.find_spec(name, folders) or find_spec(name)
        if spec is None:
            return None
        places = list(spec.submodule_search_locations or [])
        if spec.has_location:
            places.append(str(spec.origin))
        return None if all(map(is_installed, places)) else spec


class SearchingImporter(Importer):
    """It looks on the disk for each of the user's files that is imported, and keeps its text."""

    def __init__(self, log: watching.ReadLog) -> None:
        super().__init__(log)
        self.specs: dict[str, ModuleSpec] = {}

    def path_of(self, name: str) -> str | None:
        if name not in self.specs:
            self._read_from_disk(name)
        return super().path_of(name)

    @property
    def locations(self) -> dict[str, str]:
        """Where each file that it has found is, by its path."""
        locations = {}
        for name, spec in self.specs.items():
            path = super().path_of(name)
            if path and spec.origin:
                locations[path] = near(Path(os.path.normpath(spec.origin))).as_posix()
        return locations

    def _read_from_disk(self, name: str) -> None:
        spec = self._locate(name)
        if spec is None:
            return
        self.specs[name] = spec
        stem = name.replace(".", "/")
        path = f"{stem}/__init__.py" if spec.submodule_search_locations else f"{stem}.py"
        self.texts[path] = text_of(Path(spec.origin)) if spec.origin else ""

    def _locate(self, name: str) -> ModuleSpec | None:
        parent, _, last_name = name.rpartition(".")
        if not parent:
            return self._locate_top_level(name)
        if not self.path_of(parent):
            return None
        folders = self.specs[parent].submodule_search_locations or []
        return PathFinder.find_spec(last_name, list(folders))

    def _file_attribute(self, name: str, path: str) -> str:
        """Give the real place, from which a file may add its neighbours to sys.path."""
        if name in self.specs and self.specs[name].origin:
            return str(self.specs[name].origin)
        return super()._file_attribute(name, path)
