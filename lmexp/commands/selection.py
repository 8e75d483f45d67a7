"""Sort a project's files into source, data and those that no run is offered.

Source is stored, so that a champion runs as it was. Data is always as it is today. Both count in a
run's id. All else is absent from a run's copy, so it cannot change a result unnoticed.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lmexp.commands import file_kinds, secrets
from lmexp.commands.mentions import Mentions
from lmexp.commands.named_paths import NamedPaths, is_outside
from lmexp.commands.outputs import Outputs
from lmexp.commands.project import File, Project
from lmexp.commands.python_paths import PythonPaths
from lmexp.errors import LmexpError
from lmexp.package import digest
from lmexp.store import Store, snapshots
from lmexp.store.snapshots import Snapshot

MB = 2**20
LARGEST_CODE = 5 * MB
LARGEST_OTHER_SOURCE = 16_000  # bytes; a larger file that is no code is taken for data
SMALL = MB  # data up to this size is copied, and known by its content
MOST_SMALL_FILES = 5000
MOST_SMALL_BYTES = 100 * MB
MOST_SOURCES = 20_000
PACKAGES = "the installed packages"  # stands among the data for their versions
# These say where a run takes place, and may differ from one shell or worker to the next.
_VARIABLE_OF_THE_PLACE = re.compile(
    r"(SLURM|PBS|LSB|SSH|TMUX|XDG|WANDB|LMEXP|CONDA|MASTER|NCCL|LC|BASH)_.*"
    r"|.*(_THREADS|_VISIBLE_DEVICES)|(PYTHON|LD_LIBRARY_)?PATH|(OLD)?PWD|HOME|USER|HOSTNAME|SHELL"
    r"|SHLVL|TERM|TMUX|DISPLAY|COLUMNS|LINES|LANG|TMPDIR|VIRTUAL_ENV"
)


@dataclass(frozen=True)
class Selection:
    """All that is needed to lay out a run's copy, on any machine that sees the user's files."""

    root: Path
    git_folder: str | None
    snapshot: Snapshot
    data: dict[str, File]
    folders: list[str]
    package_folders: list[str]
    import_folders: list[str]  # the project's own, which go on PYTHONPATH
    left_out: list[str]
    secret_files: list[str]
    unstored_code: list[str]  # data that the script may run, such as a package outside the project
    shared_places: list[str]  # outside the project, where a copy cannot keep runs apart


class Selector:
    """It reads each file once, so that an edit cannot split a sweep."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.project = Project.here(store.root)
        self._outputs = Outputs.of(store, self.project.root)
        self._contents: dict[str, bytes] = {}
        self._pythons: dict[str, PythonPaths] = {}

    def today(self, arguments: Sequence[str]) -> tuple[Selection, Mentions]:
        """Select the files as they are now, and store the source among them."""
        contents, mentions = self.sources_today(arguments)
        folder = self.project.folder
        executables = [path for path in contents if self.project.files[path].is_executable]
        selection = self._select(arguments, folder, contents, executables, mentions)
        snapshots.keep(self.store, selection.snapshot, contents)
        return selection, mentions

    def as_stored(self, arguments: Sequence[str], stored: Snapshot) -> Selection:
        """Select a stored run's source, with the data that it would find today."""
        contents = {path: snapshots.content_of(self.store, stored, path) for path in stored.sources}
        mentions = Mentions(arguments, _texts(contents))
        selection = self._select(arguments, stored.folder, contents, stored.executables, mentions)
        snapshots.keep(self.store, selection.snapshot, contents)
        return selection

    def sources_today(self, arguments: Sequence[str]) -> tuple[dict[str, bytes], Mentions]:
        """Return the content of each source file, and what the command reaches among them."""
        paths = [path for path, file in self.project.files.items() if self._is_source(path, file)]
        if len(paths) > MOST_SOURCES:
            raise LmexpError(
                f"{self.project.root} has {len(paths):,} source files, and a run can copy "
                f"{MOST_SOURCES:,}. Have git ignore some, or put data in a folder named data."
            )
        contents = {path: self._read(path) for path in paths}
        mentions = Mentions(arguments, _texts(contents))
        stored = {}
        for path, content in contents.items():
            if not secrets.holds_a_key(content):
                if self._is_offered(path, mentions):
                    stored[path] = content
            elif path in mentions.reached and file_kinds.is_code(path):
                raise LmexpError(
                    f"{path} holds what looks like a secret key, and lmexp would store that file. "
                    "Move the key to an environment variable or to .env."
                )
        return stored, mentions

    def _is_source(self, path: str, file: File) -> bool:
        if file.is_ignored or file.size > LARGEST_CODE or secrets.is_secret(path):
            return False
        if file_kinds.suffix_of(path) in file_kinds.PROGRAMS:
            return True
        if self._output_folder_of(path) or path in self._outputs:
            return False
        if file_kinds.is_code(path):
            return True
        if file_kinds.is_data(path) or file_kinds.is_a_record(path):
            return False
        is_a_program = file.is_executable and not file_kinds.suffix_of(path)
        return is_a_program or file.size <= LARGEST_OTHER_SOURCE

    def _is_offered(self, path: str, mentions: Mentions) -> bool:
        """Leave out logs, results and notes, unless something shows that the script needs them."""
        *folders, name = path.split("/")
        if path in self._outputs or path in mentions.loops:
            return False
        if file_kinds.suffix_of(path) in file_kinds.PROGRAMS or mentions.command_names(name):
            return True
        if output_folder := self._output_folder_of(path):
            below = path.removeprefix(f"{output_folder}/").partition("/")[0]
            is_named = mentions.names(name) and not file_kinds.is_a_record(path)
            return is_named or mentions.names(f"{PurePosixPath(output_folder).name}/{below}")

        is_beside_the_script = self._is_beside_the_script(folders, mentions)
        if is_beside_the_script and file_kinds.is_a_record(path):
            return False
        if is_beside_the_script and file_kinds.may_be_a_journal(path):
            return path in mentions.reached
        is_doubtful = is_beside_the_script and file_kinds.may_be_a_record(path)
        if file_kinds.is_a_record(path) and not file_kinds.is_in_a_data_folder(path):
            is_doubtful = mentions.words.isdisjoint(folders)
        if is_doubtful or file_kinds.is_document(path):
            return mentions.names(name) or mentions.builds_names_with(file_kinds.suffix_of(path))
        return True

    def _is_beside_the_script(self, folders: list[str], mentions: Mentions) -> bool:
        folder = "/".join(folders) or "."
        return folder in (".", self.project.folder) or folder in mentions.script_folders

    def _output_folder_of(self, path: str) -> str | None:
        """Return the folder such as out/ that holds the file, at the top or in the current one."""
        for prefix in ("", f"{self.project.folder}/"):
            name, slash, _ = path.removeprefix(prefix).partition("/")
            if slash and path.startswith(prefix) and file_kinds.is_output_folder(name):
                return prefix + name
        return None

    def _select(
        self,
        arguments: Sequence[str],
        folder: str,
        contents: Mapping[str, bytes],
        executables: list[str],
        mentions: Mentions,
    ) -> Selection:
        project = self.project
        python = self._python_for(arguments[0])
        data = {}
        left_out = []
        for path, file in project.files.items():
            if path in contents:
                continue
            if not self._is_offered(path, mentions):
                left_out.append(path)
            elif not self._is_source(path, file) or secrets.holds_a_key(self._read(path)):
                data[path] = file  # and source that a stored run did not have stays out
        secret_files = [path for path in data if secrets.is_secret(path)]
        named = NamedPaths(project.root, self.store.root, folder, mentions)
        named.refuse_those_to(contents.keys())
        for path, file in named.outside_files(python).items():
            if path not in self._outputs:
                data[path] = file

        marks = self._marks(data) | _marks_of_variables(mentions)
        if python.installed:
            marks[PACKAGES] = digest(repr(python.installed))
        import_folders = python.inside(project.root)
        if import_folders and {"-I", "-E"}.intersection(arguments[1:3]):
            raise LmexpError(
                "With -I or -E, Python would import the installed project as it is today, and "
                "not a run's copy of it. Remove that flag."
            )
        hashes = {path: snapshots.hash_of(content) for path, content in contents.items()}
        return Selection(
            root=project.root,
            git_folder=project.git_folder,
            snapshot=Snapshot(folder, hashes, executables, marks),
            data=data,
            folders=project.folders,
            package_folders=project.package_folders,
            import_folders=import_folders,
            left_out=left_out,
            secret_files=secret_files,
            unstored_code=[path for path, file in data.items() if _may_run(path, file, mentions)],
            shared_places=named.shared_places(),
        )

    def _python_for(self, program: str) -> PythonPaths:
        if program not in self._pythons:
            environments = [self.project.root / path for path in self.project.package_folders]
            self._pythons[program] = PythonPaths.of(program, environments)
        return self._pythons[program]

    def _marks(self, data: Mapping[str, File]) -> dict[str, str]:
        """Know small files by their content, so that a checkout or a touch changes no id."""
        marks = {path: file.stamp for path, file in data.items()}
        for path in small_files(data):
            with suppress(OSError):  # the script cannot read it either
                content = (self.project.root / path).read_bytes()
                if not secrets.holds_a_key(content):
                    marks[path] = snapshots.hash_of(content)[:16]
        return marks

    def _read(self, path: str) -> bytes:
        if path not in self._contents:
            try:
                self._contents[path] = (self.project.root / path).read_bytes()
            except OSError as error:
                raise LmexpError(
                    f"Cannot read {path}: {error.strerror}. Mend that, or have git ignore it."
                ) from error
        return self._contents[path]


def small_files(data: Mapping[str, File]) -> list[str]:
    """Return as many small files as it is cheap to copy, those near the top first.

    No secret is among them, since even the hash of a password gives something away. Outside the
    project, lmexp opens nothing but programs.
    """
    small = []
    for path, file in data.items():
        may_be_opened = not is_outside(path) or file_kinds.suffix_of(path) in file_kinds.PROGRAMS
        if file.size <= SMALL and may_be_opened:
            small.append(path)
    small.sort(key=lambda path: (not file_kinds.is_code(path), path.count("/"), path))
    chosen = []
    total = 0
    for path in small[:MOST_SMALL_FILES]:
        total += data[path].size
        if total <= MOST_SMALL_BYTES and not secrets.is_secret(path):
            chosen.append(path)
    return chosen


def _marks_of_variables(mentions: Mentions) -> dict[str, str]:
    """A variable that the script reads is data. Only a hash is kept, and none of a secret."""
    marks = {}
    for name in sorted(mentions.variables.intersection(os.environ)):
        if not secrets.may_be_secret(name) and not _VARIABLE_OF_THE_PLACE.fullmatch(name):
            marks[f"${name}"] = digest(ascii(os.environ[name]))
    return marks


def _texts(contents: Mapping[str, bytes]) -> dict[str, str]:
    """Return the text of the files that may name others. Notes and tables of results do not."""
    texts = {}
    for path, content in contents.items():
        is_config = file_kinds.suffix_of(path) == ".json"
        is_prose = file_kinds.is_document(path) or file_kinds.may_be_a_record(path)
        if is_config or not (is_prose or path.endswith(".gitignore")):
            texts[path] = content.decode(errors="replace")
    return texts


def _may_run(path: str, file: File, mentions: Mentions) -> bool:
    """Say whether a file that the store does not keep may be part of the script's code."""
    suffix = file_kinds.suffix_of(path)
    is_a_program = file.is_executable and not suffix
    if not (is_a_program or suffix in file_kinds.PROGRAMS or suffix in file_kinds.COMPILED):
        return False
    if secrets.is_secret(path):
        return False
    name = PurePosixPath(path)
    return is_outside(path) or bool(
        {name.name.partition(".")[0], name.parent.name} & mentions.words
    )
