"""The copy of the user's files in which runs take place, one after another.

It lies outside the project, since a script that looks upwards for its repository would find
today's code. After each run it is put back as it was, which is far quicker than a new copy.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lmexp.commands import file_kinds
from lmexp.commands.project import file_at
from lmexp.commands.selection import MB, SMALL, Selection, small_files
from lmexp.errors import LmexpError
from lmexp.store import Store, snapshots

PREFIX = "lmexp-copy-"
MOST_COPIED_WEIGHTS = 500 * MB
Stamp = tuple[int, int, int]


class Workspace:
    def __init__(self, store: Store, selection: Selection) -> None:
        self.selection = selection
        self._store = store
        self._copied = {*small_files(selection.data), *_weights_to_protect(selection)}
        with _making_a_copy():
            self.top = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
        self._lock = FileLock(self.top / "lock", thread_local=False)
        self._lock.acquire()
        # The copy is as deep as the project, so that ../data has a place beside it.
        self._tree = self.top / "tree"
        self.root = self._tree / selection.root.relative_to(selection.root.anchor)
        self.folder = self.root / selection.snapshot.folder
        self.out = self._tree / ".out"
        self.wandb_folder = self._tree / ".wandb"
        self._paths = self._paths_by_place()
        self._laid_out: dict[str, Stamp] = {}

    def prepare(self) -> None:
        """Lay out whatever is missing, and remove whatever the last run has left."""
        with _making_a_copy():
            present = dict(_stamps_under(str(self._tree)))
            for place, stamp in present.items():
                if self._laid_out.get(place) != stamp:
                    _remove(place)
            for folder in self._folders():
                folder.mkdir(parents=True, exist_ok=True)
            for place, path in self._paths.items():
                if place not in present or self._laid_out.get(place) != present[place]:
                    self._lay_out(path, Path(place))
            self._laid_out = dict(_stamps_under(str(self._tree)))

    def written(self) -> dict[str, Path]:
        """Return the files that the run has made or changed, by names that suit a folder."""
        files = {}
        for place, stamp in _stamps_under(str(self._tree)):
            file = Path(place) if self._laid_out.get(place) != stamp else None
            if not file or file.is_symlink() or not file.is_file() or "__pycache__" in file.parts:
                continue
            for start, prefix in ((self.out, "out"), (self.wandb_folder, ""), (self.root, "")):
                if file.is_relative_to(start):
                    files[(prefix / file.relative_to(start)).as_posix()] = file
        return files

    def overwritten_data(self) -> list[str]:
        """Return the data that changed where the user has it, or that is large and was written."""
        changed = []
        for path, before in self.selection.data.items():
            now = file_at(os.path.join(self.selection.root, path))  # noqa: PTH118 (for speed)
            if now is None or now.stamp != before.stamp:
                changed.append(path)
            elif before.size > SMALL and not path.startswith("/"):
                place = self._place_of(path)
                if os.path.lexists(place) and _stamp(os.lstat(place)) != self._laid_out[place]:
                    changed.append(path)
        return changed

    def moved_in(self, text: str) -> str:
        """Make each absolute path into the project lead into the copy, but for its packages."""
        root = re.escape(str(self.selection.root))
        kept = "".join(rf"(?!/{re.escape(f)}(?![^/:]))" for f in self.selection.package_folders)
        pattern = rf"(?<![\w./-]){root}(?![^/:\s\"',;]){kept}"
        return re.sub(pattern, lambda _: str(self.root), text)

    def moved_in_variable(self, value: str) -> str:
        """A variable may also reach the project through a link, as many a home folder is one."""
        paths = []
        for path in self.moved_in(value).split(os.pathsep):
            real = os.path.realpath(path) if path.startswith("/") else path
            moved = self.moved_in(real)
            paths.append(path if moved == real else moved)
        return os.pathsep.join(paths)

    def close(self) -> None:
        _remove(str(self.top))
        self._lock.release()

    def _paths_by_place(self) -> dict[str, str]:
        selection = self.selection
        paths = [*selection.snapshot.sources, *selection.data, *selection.package_folders]
        if selection.git_folder:
            paths.append(".git")
        return {self._place_of(path): path for path in paths if not path.startswith("/")}

    def _place_of(self, path: str) -> str:
        return os.path.normpath(f"{self.root}/{path}")

    def _folders(self) -> list[Path]:
        """A script may expect a folder to be there, even an empty one."""
        places = [self.root / folder for folder in self.selection.folders]
        free = [place for place in places if self._paths.keys().isdisjoint(_lineage(place))]
        return [self.folder, self.out, self.wandb_folder, *free]

    def _lay_out(self, path: str, place: Path) -> None:
        selection = self.selection
        original = os.path.normpath(selection.root / path)
        place.parent.mkdir(parents=True, exist_ok=True)
        if path in selection.snapshot.sources:
            place.write_bytes(snapshots.content_of(self._store, selection.snapshot, path))
            if path in selection.snapshot.executables:
                place.chmod(0o755)
        elif path == ".git":  # for a script that logs its commit
            place.write_text(f"gitdir: {selection.git_folder}\n")
        elif path in self._copied and os.access(original, os.R_OK):
            shutil.copy2(original, place)
        else:
            place.symlink_to(original)


def remove_abandoned() -> None:
    """Remove the copies of an lmexp that was killed. One that is alive holds its lock."""
    for top in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError, Timeout):
            is_ours = top.lstat().st_uid == os.getuid() and not top.is_symlink()
            if is_ours and (top / "tree").exists():
                with FileLock(top / "lock", blocking=False):
                    _remove(str(top))


def _weights_to_protect(selection: Selection) -> Iterator[str]:
    """A script may well overwrite an old checkpoint, and through a link it would be the user's."""
    total = 0
    for path, file in sorted(selection.data.items(), key=lambda item: item[1].size):
        is_in_outputs = any(map(file_kinds.is_output_folder, path.split("/")[:-1]))
        if is_in_outputs or file_kinds.suffix_of(path) in file_kinds.WEIGHTS:
            total += file.size
            if total <= MOST_COPIED_WEIGHTS:
                yield path


def _lineage(place: Path) -> list[str]:
    return [str(folder) for folder in (place, *place.parents)]


def _stamps_under(folder: str) -> Iterator[tuple[str, Stamp]]:
    """Yield all that is below the folder, without following links. A folder has no stamp."""
    with suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield entry.path, (0, 0, 0)
                yield from _stamps_under(entry.path)
            else:
                yield entry.path, _stamp(entry.stat(follow_symlinks=False))


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _remove(place: str) -> None:
    path = Path(place)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _making_a_copy() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LmexpError(
            f"Cannot copy the files for a run into {tempfile.gettempdir()}: {error}. Free some "
            "space there, or name another folder in TMPDIR."
        ) from error
