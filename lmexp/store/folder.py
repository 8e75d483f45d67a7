"""The store: a folder in which every file appears whole or not at all."""

import errno
import json
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from io import FileIO
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from numpy.typing import NDArray
from pydantic import TypeAdapter
from safetensors import numpy as safetensors

from lmexp.errors import LmexpError
from lmexp.package import digest, near
from lmexp.store import disk, upgrades
from lmexp.store.formats import FORMAT, Json, encode
from lmexp.store.records import Challenge, Row, Run, Series, Sweep
from lmexp.terminal import say
from lmexp.wording import listed

Folder = str | os.PathLike[str]
Tensors = dict[str, NDArray[Any]]

# The files in a run's folder
RECORD = "run.json"
HISTORY = "history.json"
WEIGHTS = "weights.safetensors"
WORDS = "words.safetensors"

SYNC_WORTH_SECONDS = 0.1  # a shorter run is not synced to disk, which would add a tenth to it
_UNREADABLE = (OSError, ValueError, TypeError, KeyError, AttributeError)  # what damage may raise


class Damaged(LmexpError):
    """A file that was written whole no longer is."""


def pack(tensors: Tensors) -> bytes:
    """Return the bytes of a file of tensors, marked with the format's version."""
    return safetensors.save(tensors, {"format": str(FORMAT)})


def _read_bytes(folder: Path, name: str) -> bytes:
    # Joining and opening with pathlib costs more than reading such small files does.
    with FileIO(f"{folder}/{name}") as file:
        return file.readall()


@contextmanager
def _reading() -> Iterator[None]:
    """Stop at a file that may not be read, which would otherwise pass for absent or damaged."""
    try:
        yield
    except PermissionError as error:
        raise LmexpError(
            f"Cannot read {error.filename}: permission denied. Ask the store's owner for "
            "access, or use another store."
        ) from error


class Store:
    """Reads and writes the runs, sweeps and series in one folder, which need not exist yet."""

    def __init__(self, path: Folder) -> None:
        self.root = Path(path).expanduser().absolute()
        self.read("store.json")  # which refuses a newer format

    @property
    def shown(self) -> Path:
        """The folder as messages and commands name it."""
        return near(self.root)

    # Any file

    def read(self, name: str) -> Json | None:
        """Return a JSON file's content, or None if it is absent or damaged."""
        try:
            with _reading():
                return self._decode(_read_bytes(self.root, name))
        except _UNREADABLE:
            return None

    def _decode(self, raw: bytes) -> Json:
        content = json.loads(raw)
        if content["format"] > FORMAT:
            raise LmexpError(
                f"The store {self.root} has format version {content['format']}, and this lmexp "
                f"reads up to version {FORMAT}. Upgrade lmexp, or use another store."
            )
        return content

    def _names_in(self, folder: str) -> list[str]:
        """Return the names in one of the store's folders, without the hidden drafts."""
        try:
            with _reading():
                # Path.glob would pass over a folder that may not be read.
                names = os.listdir(self.root / folder)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [name for name in names if not name.startswith(".")]

    def write(self, name: str, content: bytes, lasting: bool = True) -> None:
        """Write one file, whole or not at all. Only a `lasting` one is sure to outlive a crash."""
        with self.writing():
            disk.replace_file(self.root / name, content, lasting)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failure to write into an error that says what to do."""
        try:
            yield
        except OSError as error:
            denied = isinstance(error, PermissionError) or error.errno == errno.EROFS
            fix = "Mend its permissions or close what holds it" if denied else "Free some space"
            raise LmexpError(
                f"Cannot write to the store {self.root}: {error.strerror}. Finished runs are "
                f"safe. {fix}, or choose another with store=DIR."
            ) from error

    @contextmanager
    def locked(self, name: str, wait: bool = False) -> Iterator[bool]:
        """Try to take a lock, and yield whether this process has it. No file is left behind.

        The block runs either way, so without `wait` the caller has to look at what is yielded.
        """
        path = self.root / "work" / f"{name}.lock"
        lock = FileLock(path)
        with self.writing(), suppress(Timeout):
            lock.acquire(blocking=wait)
        try:
            yield lock.is_locked
        finally:
            if lock.is_locked:
                with suppress(OSError):  # filelock notices if the file that it waited on is gone
                    path.unlink()
                lock.release()

    # Sweeps

    def save_sweep(self, sweep: Sweep) -> None:
        self.write("store.json", encode({}))
        self.write(f"sweeps/{sweep.id}.json", encode(sweep))

    def sweeps(self) -> list[Sweep]:
        """Return every sweep, the oldest first. A damaged one is named and skipped."""
        folder = self.root / "sweeps"
        sweeps = []
        for name in self._names_in("sweeps"):
            if not name.endswith(".json"):
                continue
            try:
                with _reading():
                    content = self._decode(_read_bytes(folder, name))
                sweeps.append(upgrades.sweep_from(content))
            except _UNREADABLE:
                say(f"Skipping the damaged sweep {folder / name}. Its command will write it again.")
        return sorted(sweeps, key=lambda sweep: sweep.started)

    def sweep(self, name: str | None = None) -> Sweep:
        """Return the latest sweep with this name or id prefix, or the latest of all."""
        sweeps = self.sweeps()
        if not sweeps:
            raise LmexpError(
                f"No sweeps in {self.root}. Run `python -m lmexp.train`, or pass --store DIR."
            )
        if name is None or name == "latest":
            return sweeps[-1]
        by_name = [sweep for sweep in sweeps if sweep.name == name]
        by_id = [sweep for sweep in sweeps if sweep.id.startswith(str(name))]
        matches = by_name or by_id
        if not matches:
            latest = ", ".join(sweep.id for sweep in reversed(sweeps[-10:]))
            raise LmexpError(f"No sweep '{name}' in {self.root}. The latest are: {latest}.")
        return matches[-1]

    # Series of challenges

    def save_series(self, series: Series) -> None:
        content = asdict(series) | {"updated": time.time()}
        self.write(f"series/{digest(series.name)}.json", encode(content))

    def all_series(self) -> list[Series]:
        """Return every series, the latest last.

        A damaged one is an error, since to pass over it would be to forget its champion.
        """
        every = []
        for name in self._names_in("series"):
            content = self.read(f"series/{name}")
            try:
                every.append(TypeAdapter(Series).validate_python(content))
            except _UNREADABLE as error:
                path = self.shown / "series" / name
                raise LmexpError(f"{path} is damaged. Restore it, or delete it.") from error
        return sorted(every, key=lambda series: series.updated)

    def series(self, name: str | None = None) -> Series:
        """Return the series of this name, or by default the latest."""
        every = self.all_series()
        matches = [series for series in every if name is None or series.name == name]
        if not matches:
            wanted = f"series named {name}" if name else "series"
            known = f" There are: {listed(series.name for series in every)}." if every else ""
            raise LmexpError(
                f"No {wanted} in {self.root}.{known} `python -m lmexp.challenge` starts one."
            )
        return matches[-1]

    # Runs

    def run_ids(self) -> list[str]:
        return sorted({name.removesuffix(".old") for name in self._names_in("results")})

    def folder(self, run_id: str) -> Path:
        """Return a run's folder, which is ID.old for an instant while its result is replaced."""
        folder = self.root / f"results/{run_id}"
        with _reading():
            return folder if folder.exists() else folder.with_suffix(".old")

    def run(self, run_id: str) -> Run | None:
        """Return the run after checking each of its files, or None if it is not in the store."""
        folder = self.folder(run_id)
        name = RECORD  # the file being read; the loop moves it on, so the error names the right one
        try:
            with _reading():
                run = upgrades.run_from(self._decode(_read_bytes(folder, name)))
                for name, checksum in run.files.items():
                    if zlib.crc32(_read_bytes(folder, name)) != checksum:
                        raise ValueError("wrong checksum")
        except _UNREADABLE as error:
            if not folder.exists():
                return None
            raise Damaged(
                f"Run {run_id} is damaged ({name}). The next sweep that needs it trains it again."
            ) from error
        return run

    def intact(self, run_id: str) -> Run | None:
        """Do as `run` does, but name a damaged run and count it as absent."""
        try:
            return self.run(run_id)
        except Damaged as error:
            say(str(error))
            return None

    def resolve(self, name: str) -> str:
        """Return the id that an id prefix or the name of a champion stands for."""
        crowning = self.crowning(name)
        prefix = crowning.run if crowning else name
        matches = [run_id for run_id in self.run_ids() if run_id.startswith(prefix)]
        if len(matches) > 1:
            raise LmexpError(
                f"'{prefix}' fits several runs: {', '.join(matches[:6])}. Type more of the id."
            )
        if not matches:
            raise LmexpError(f"No run '{prefix}' in {self.root}. `lmexp runs --all` lists the ids.")
        return matches[0]

    def crowning(self, name: str) -> Challenge | None:
        """Return the challenge that crowned `champion`, `champion:SERIES` or `first:SERIES`.

        Any other name gives None.
        """
        first_word, _, series_name = name.partition(":")
        is_first = name.startswith("first:")
        if first_word != "champion" and not is_first:
            return None
        crownings = self.series(series_name or None).crownings
        if not crownings:
            raise LmexpError("That series has no champion yet. Run its challenge again.")
        return crownings[0] if is_first else crownings[-1]

    def find(self, name: str) -> Run:
        """Return the run that a user has named, in any way that `resolve` knows."""
        run = self.run(self.resolve(name))
        if run is None:
            raise LmexpError(f"Run {name} has just been removed. Name another.")
        return run

    def history(self, run: Run) -> list[Row]:
        if HISTORY not in run.files:
            return []
        content = self._decode(_read_bytes(self.folder(run.id), HISTORY))
        return content["rows"]

    def tensors(self, run: Run, name: str) -> Tensors:
        return safetensors.load(_read_bytes(self.folder(run.id), name))

    def publish(
        self, run: Run, files: dict[str, bytes], extras: dict[str, bytes] | None = None
    ) -> None:
        """Write the run aside and rename it into place. The caller holds the run's lock.

        `extras` are files that lmexp never reads, and so does not check.
        """
        run.files = {name: zlib.crc32(content) for name, content in files.items()}
        contents = (extras or {}) | files | {RECORD: encode(run)}
        draft = self.root / "work" / f"{run.id}.new"
        final = self.root / "results" / run.id
        lasting = run.seconds >= SYNC_WORTH_SECONDS
        with self.writing():
            try:
                draft.mkdir(parents=True, exist_ok=True)
                for name, content in contents.items():
                    if "/" in name:
                        (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).write_bytes(content)
                _move_into_place(draft, final, lasting)
            finally:
                shutil.rmtree(draft, ignore_errors=True)


def _move_into_place(draft: Path, final: Path, lasting: bool) -> None:
    """Rename a run's folder. An earlier result stays readable as ID.old until that is done."""
    earlier = final.with_suffix(".old")
    final.parent.mkdir(exist_ok=True)
    if lasting:
        disk.sync(*draft.iterdir(), draft)
    if final.exists():
        shutil.rmtree(earlier, ignore_errors=True)
        disk.rename(final, earlier)
    disk.rename(draft, final)
    if lasting:
        disk.sync(final.parent)
    shutil.rmtree(earlier, ignore_errors=True)
