"""The folder in which a user works, and the files that it has now."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lmexp.commands.file_kinds import TOOL_FOLDERS
from lmexp.errors import LmexpError

_MARKS_OF_PACKAGES = ("pyvenv.cfg", "conda-meta")


class File(NamedTuple):
    size: int
    stamp: str  # it changes whenever the file does
    is_executable: bool
    is_ignored: bool = False  # by git


@dataclass
class Project:
    """Its paths are relative to `root`, with forward slashes."""

    root: Path  # the top of the repository, or else the current folder
    folder: str  # the current folder
    git_folder: str | None = None
    files: dict[str, File] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    package_folders: list[str] = field(default_factory=list)  # such as .venv; none is looked into

    @classmethod
    def here(cls, store_root: Path) -> "Project":
        current = Path.cwd()
        root = top_of_the_project()
        if root in (Path.home(), Path(root.anchor)):
            raise LmexpError(
                f"Each run takes place in a copy of the current folder, and {root} holds too much. "
                "Give the script a folder of its own, and run lmexp there."
            )
        if store_root.resolve() in (root, current):
            raise LmexpError("The store cannot be the script's own folder. Use store=runs.")
        project = cls(root, current.relative_to(root).as_posix())
        ignored: set[str] = set()
        if (root / ".git").exists():
            project.git_folder = _git(root, "rev-parse", "--absolute-git-dir")
            ignored = _ignored_paths(root)
        _Walk(project, store_root, ignored).enter("", False, (root,))
        return project


def top_of_the_project() -> Path:
    return _repository_of(Path.cwd()) or Path.cwd()


def file_at(path: Path | str) -> File | None:
    """Describe a regular file, or return None if there is none."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib would triple the time of a large folder)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return File(status.st_size, stamp, bool(status.st_mode & stat.S_IXUSR))


def files_under(path: Path) -> Iterator[Path]:
    """Yield the path itself if it is a file, and otherwise the files below it, in a fixed order."""
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(set(subfolders) - TOOL_FOLDERS)
        yield from (Path(folder, name) for name in sorted(names))


class _Walk:
    def __init__(self, project: Project, store_root: Path, ignored: set[str]) -> None:
        self._project = project
        self._store_root = store_root.resolve()
        self._ignored = ignored
        self._own_output = _redirected_output()

    def enter(self, prefix: str, is_ignored: bool, parents: tuple[Path, ...]) -> None:
        """Follow links, so that a copy holds what they lead to. `parents` are the real folders."""
        try:
            entries = sorted(os.scandir(parents[-1]), key=lambda entry: entry.name)
        except PermissionError:
            return  # the script could not list it either
        for entry in entries:
            if entry.name in TOOL_FOLDERS:
                continue
            path = prefix + entry.name
            is_ignored_here = is_ignored or path in self._ignored
            if entry.is_dir():
                self._add_folder(path, Path(entry.path).resolve(), is_ignored_here, parents)
                continue
            file = file_at(entry.path)
            if file and not self._is_own_output(entry):
                self._project.files[path] = file._replace(is_ignored=is_ignored_here)

    def _add_folder(
        self, path: str, real: Path, is_ignored: bool, parents: tuple[Path, ...]
    ) -> None:
        leads_back = any(parent.is_relative_to(real) for parent in parents)
        if leads_back or real == self._store_root or _is_a_store(real):
            return
        if real.name == "node_modules" or any(_has(real, mark) for mark in _MARKS_OF_PACKAGES):
            self._project.package_folders.append(path)
            return
        self._project.folders.append(path)
        self.enter(f"{path}/", is_ignored, (*parents, real))

    def _is_own_output(self, entry: os.DirEntry[str]) -> bool:
        return any(os.path.samestat(entry.stat(), stream) for stream in self._own_output)


def _has(folder: Path, name: str) -> bool:
    return os.path.exists(f"{folder}/{name}")  # noqa: PTH110 (which never raises)


def _is_a_store(folder: Path) -> bool:
    return _has(folder, "snapshots/contents") or (
        _has(folder, "store.json") and _has(folder, "sweeps")
    )


def _redirected_output() -> list[os.stat_result]:
    """Return the files that lmexp's own output goes to, as with `> night.txt`."""
    files = []
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                files.append(status)
    return files


def _repository_of(folder: Path) -> Path | None:
    """A repository of dotfiles, or one that ignores this folder, is not this project's."""
    top = _git(folder, "rev-parse", "--show-toplevel")
    if not top or Path(top) == Path.home() or not folder.is_relative_to(top):
        return None
    if Path(top) != folder and _git(folder, "check-ignore", str(folder)):
        return None
    return Path(top)


def _ignored_paths(root: Path) -> set[str]:
    listing = _git(root, "ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
    if listing is None:
        raise LmexpError(
            f"git cannot say which files it ignores in {root}, and those must not be stored. "
            "See to it that `git status` works there."
        )
    return {path.removesuffix("/") for path in listing.split("\0")}


def _git(folder: Path, *arguments: str) -> str | None:
    """Return git's answer, or None if it has none or is not installed."""
    if not shutil.which("git"):
        return None
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
