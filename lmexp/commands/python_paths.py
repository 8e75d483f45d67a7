"""Where a script's Python finds its modules, since `pip install -e` leads past any copy."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from lmexp.commands.mentions import imports_in
from lmexp.commands.project import files_under
from lmexp.errors import LmexpError

# Any version of Python 3 may run this. An editable install is a folder on sys.path, or else is in
# the MAPPING of one of setuptools' finders.
_QUESTION = """
import sys
del sys.path[0]
import json, os
mapped = {}
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__"):
        mapped.update(getattr(module, "MAPPING", {}))
folders = [path for path in sys.path if os.path.isdir(path)]
installed = [name for path in folders for name in os.listdir(path) if name.endswith(".dist-info")]
own = (sys.prefix + os.sep + "lib", sys.base_prefix + os.sep + "lib")
added = [p for p in folders if not p.startswith(own) and not p.endswith("-packages")]
print("\\n" + json.dumps([added, mapped, installed]))
"""


@dataclass
class PythonPaths:
    folders: list[Path] = field(default_factory=list)  # on sys.path, beside Python's own
    packages: dict[str, Path] = field(default_factory=dict)  # editable ones, by their names
    installed: list[str] = field(default_factory=list)  # each distribution, with its version

    @classmethod
    def of(cls, program: str, environments: list[Path]) -> "PythonPaths":
        """Ask each Python that the command may start. `environments` are the project's own."""
        paths = cls()
        for python in _interpreters(program, environments):
            done = subprocess.run([python, "-c", _QUESTION], capture_output=True, input=b"")
            if done.returncode:
                continue  # it could not run a script either
            folders, packages, installed = json.loads(done.stdout.splitlines()[-1])
            paths.folders += [Path(folder).resolve() for folder in folders]
            paths.packages |= {name: Path(path).resolve() for name, path in packages.items()}
            paths.installed += sorted(installed)
        return paths

    def inside(self, root: Path) -> list[str]:
        """Return the folders from which Python imports the project, wherever it is started.

        From a folder above it, the project itself is a package.
        """
        folders = [folder for folder in self.folders if folder.is_relative_to(root)]
        folders += [folder for folder in self.folders if folder in root.parents]
        for name, path in self.packages.items():
            if not path.is_relative_to(root):
                continue
            if path.stem != name or path == root:
                raise LmexpError(
                    f"The package {name} is installed with pip install -e from {path}, so a run "
                    f"would import today's code and not its copy. Put it in a folder named {name} "
                    "inside the project, and install it again."
                )
            folders.append(path.parent)
        # A launcher such as `conda run` starts a Python that was not asked.
        is_installable = (root / "pyproject.toml").exists() or (root / "setup.py").exists()
        if is_installable:
            folders.append(root / "src" if (root / "src").is_dir() else root)
        return list(dict.fromkeys(os.path.relpath(folder, root) for folder in folders))

    def outside(self, root: Path, modules: set[str]) -> list[Path]:
        """Return the modules that these lead to, and that are neither the project's nor plainly
        installed."""
        places = []
        newest = modules
        while newest:
            new_places = self._places_of(newest, root)
            places += new_places
            files = [file for place in new_places for file in files_under(place)]
            texts = [file.read_text(errors="replace") for file in files if _is_python(file)]
            newest = imports_in("\n".join(texts)) - modules
            modules = modules | newest
        return places

    def _places_of(self, modules: set[str], root: Path) -> list[Path]:
        places = [path for name, path in self.packages.items() if name in modules]
        for folder in self.folders:
            places += [folder / module for module in sorted(modules)]
        places += [place.with_suffix(".py") for place in places]
        return [place for place in places if place.exists() and not place.is_relative_to(root)]


def _is_python(file: Path) -> bool:
    return file.suffix == ".py" and os.access(file, os.R_OK)


def _interpreters(program: str, environments: list[Path]) -> list[str]:
    """A program that is not Python, such as torchrun or a shell, may still start one."""
    located = shutil.which(program)
    if located and Path(located).name.startswith("python"):
        return [located]
    pythons = [shutil.which("python") or shutil.which("python3")]
    pythons += [shutil.which(environment / "bin/python") for environment in environments]
    if located and (Path(located).parent.parent / "pyvenv.cfg").exists():
        pythons.append(shutil.which("python", path=os.fspath(Path(located).parent)))
    return [os.fspath(python) for python in dict.fromkeys(pythons) if python]
