"""The absolute paths, and those with ../, by which a script could get out of its copy."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lmexp.commands import file_kinds
from lmexp.commands.mentions import COMMAND, Mention, Mentions, imports_in
from lmexp.commands.project import File, file_at, files_under
from lmexp.commands.python_paths import PythonPaths
from lmexp.errors import LmexpError
from lmexp.wording import some_of

MOST_FILES = 20_000  # under one path; the rest do not count in an id
_SYSTEM_FOLDERS = ("dev", "proc", "sys", "usr", "bin", "sbin", "lib", "lib64", "etc", "run", "boot")
_TOP_FOLDERS_OF_DATA = ("data", "dataset", "datasets")


def is_outside(path: str) -> bool:
    return path.startswith(("/", "../"))


@dataclass(frozen=True)
class NamedPaths:
    root: Path  # of the project
    store_root: Path
    folder: str  # in which the command runs
    mentions: Mentions

    def refuse_those_to(self, sources: Collection[str]) -> None:
        """A path in the command is moved into the copy, but one in a file cannot be."""
        for mention, place in self._places():
            is_moved = mention.where == COMMAND and mention.path.startswith(str(self.root))
            if is_moved or mention.path.startswith("../"):
                continue
            real = place.resolve()
            if real.is_relative_to(self.root) and self._holds_source(real, sources):
                raise LmexpError(
                    f"{mention.where} names {mention.path}, so a run would use the files as they "
                    "are today, and not its copy of them. Make that path relative."
                )

    def outside_files(self, python: PythonPaths) -> dict[str, File]:
        """Return the files outside the project that are named or imported.

        One that is reached by ../ keeps a relative path, and so gets a place beside the copy.
        """
        modules = python.outside(self.root, imports_in(self.mentions.text))
        files = self._files_under(modules, relative=False)
        for mention, place in self._places():
            if self._may_hold_inputs(place.resolve()):
                places = [place, *self._code_reached_from(place)]
                files |= self._files_under(places, relative=mention.path.startswith("../"))
        return files

    def shared_places(self) -> list[str]:
        """Return the named places that every run shares, whether or not they exist yet."""
        places = []
        for mention in dict.fromkeys(self.mentions.far_paths()):
            path = os.path.expanduser(mention.path)  # noqa: PTH111 (which never raises)
            if path.startswith("/") and self._may_hold_inputs(Path(os.path.realpath(path))):
                places.append(os.path.normpath(path))
        return sorted(set(places))

    def _code_reached_from(self, program: Path) -> list[Path]:
        """A program outside the project has its modules beside it, or in folders there."""
        if file_kinds.suffix_of(program.name) not in file_kinds.PROGRAMS:
            return []
        folder = program.parent
        is_its_own_folder = self._may_hold_inputs(folder.resolve())
        candidates = files_under(folder) if is_its_own_folder else sorted(folder.glob("*"))
        code = {}
        for file in islice(candidates, MOST_FILES):
            if file_kinds.is_code(file.name) and "site-packages" not in file.parts:
                with suppress(OSError):
                    code[file.relative_to(folder).as_posix()] = file.read_text(errors="replace")
        return [folder / path for path in Mentions([program.name], code).reached]

    def _holds_source(self, place: Path, sources: Collection[str]) -> bool:
        if place.relative_to(self.root).as_posix() in sources:
            return True
        code = [self.root / path for path in sources if file_kinds.is_code(path)]
        return any(file.is_relative_to(place) for file in code)

    def _places(self) -> Iterator[tuple[Mention, Path]]:
        """A path with ../ may start from the current folder, or from the file that has it."""
        for mention in dict.fromkeys(self.mentions.far_paths()):
            starts = [self.root / self.folder]
            if mention.where != COMMAND:
                starts.append((self.root / mention.where).parent)
            for start in starts:
                path = os.path.expanduser(mention.path)  # noqa: PTH111 (which never raises)
                place = os.path.normpath(start / path)
                if os.path.exists(place):  # noqa: PTH110 (nor does this)
                    yield mention, Path(place)

    def _may_hold_inputs(self, place: Path) -> bool:
        """Much that looks like a path is none, so pass over all that is too broad to be data."""
        _, *folders = place.parts
        if not folders or folders[0] in _SYSTEM_FOLDERS:
            return False
        if len(folders) == 1 and folders[0] not in _TOP_FOLDERS_OF_DATA:
            return False
        if place.parent.name == "bin" or os.path.exists(place / "pyvenv.cfg"):  # noqa: PTH110
            return False
        own_folders = (self.root, self.store_root.resolve())
        if any(folder.is_relative_to(place) for folder in (*own_folders, Path.home())):
            return False
        return not any(place.is_relative_to(folder) for folder in own_folders)

    def _files_under(self, places: list[Path], relative: bool) -> dict[str, File]:
        files = {}
        for place in places:
            for path in islice(files_under(place), MOST_FILES):
                if file := file_at(path):
                    files[os.path.relpath(path, self.root) if relative else str(path)] = file
        return files


def files_in(places: Collection[str]) -> dict[str, File]:
    """Describe the files at these places, but for logs, from which no run would start."""
    files = {}
    for place in places:
        if not os.path.exists(place):  # noqa: PTH110 (which never raises)
            continue
        for path in islice(files_under(Path(place)), MOST_FILES):
            file = None if file_kinds.is_a_record(path.name) else file_at(path)
            if file:
                files[str(path)] = file
    return files


def refuse_writes(before: dict[str, File], places: Collection[str]) -> None:
    """lmexp cannot take back what a run wrote outside its copy, nor hide it from the next."""
    written = [path for path, file in files_in(places).items() if before.get(path) != file]
    if written:
        raise LmexpError(
            f"{some_of(written)} changed during a run, outside its copy, so the next run could "
            "start from that. Have the script write to {out}. If it was only fetching its data, "
            "or the change was yours, run the command again."
        )
