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

from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from safetensors import numpy as safetensors

from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.package import digest, near
from lmexp.store import upgrades
from lmexp.store.disk import _rename, _sync, replace_file
from lmexp.store.formats import FORMAT, Json, encode
from lmexp.store.records import Row, Run, Series, Sweep
from lmexp.terminal import say
from lmexp.wording import listed

Folder = str | os.PathLike[str]
HISTORY, WEIGHTS, WORDS = "history.json", "weights.safetensors", "words.safetensors"
SYNC_WORTH_SECONDS = 0.1  # syncing would add over a tenth to a shorter run
_UNREADABLE = (OSError, ValueError, TypeError, KeyError, AttributeError)


class Damaged(LmexpError):
    """A file that was written whole no longer is."""


def pack(tensors: dict[str, Array]) -> bytes:
    return safetensors.save(tensors, {"format": str(FORMAT)})


def _read(folder: Path, name: str) -> bytes:
    # Joining and opening with pathlib costs more than reading such small files does.
    with FileIO(f"{folder}/{name}") as file:
        return file.readall()


class Store:
    def __init__(self, path: Folder) -> None:
        self.root = Path(path).expanduser().absolute()
        self.read("store.json")

    @property
    def shown(self) -> Path:
        return near(self.root)

    def _decode(self, raw: bytes) -> Json:
        content = json.loads(raw)
        if (version := content["format"]) > FORMAT:
            raise LmexpError(
                f"The store {self.root} has format version {version}, and this lmexp reads up "
                f"to version {FORMAT}. Upgrade lmexp, or use another store."
            )
        return content

    def read(self, name: str) -> Json | None:
        """A JSON file, or None if it is absent or damaged."""
        try:
            with self._reading():
                return self._decode((self.root / name).read_bytes())
        except _UNREADABLE:
            return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """What may not be read is neither absent nor damaged."""
        try:
            yield
        except PermissionError as error:
            raise LmexpError(
                f"Cannot read {error.filename}: permission denied. Ask the store's owner for "
                "access, or use another store."
            ) from error

    def _names(self, folder: str) -> list[str]:
        """Path.glob would pass over a folder that may not be read."""
        with self._reading(), suppress(FileNotFoundError, NotADirectoryError):
            return [name for name in os.listdir(self.root / folder) if name[0] != "."]  # noqa: PTH208
        return []

    @contextmanager
    def locked(self, name: str, wait: bool = False) -> Iterator[bool]:
        """Whether this process has the lock. It leaves no file behind."""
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

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            denied = isinstance(error, PermissionError) or error.errno == errno.EROFS
            fix = "Mend its permissions or close what holds it" if denied else "Free some space"
            raise LmexpError(
                f"Cannot write to the store {self.root}: {error.strerror}. Finished runs are "
                f"safe. {fix}, or choose another with store=DIR."
            ) from error

    def write(self, name: str, content: bytes) -> None:
        with self.writing():
            replace_file(self.root / name, content, lasting=not name.startswith("online/"))

    def save_sweep(self, sweep: Sweep) -> None:
        self.write("store.json", encode({}))
        self.write(f"sweeps/{sweep.id}.json", encode(sweep))

    def sweeps(self) -> list[Sweep]:
        """Oldest first."""
        found = []
        for path in self.root.glob("sweeps/[!.]*.json") if self._names("sweeps") else ():
            try:
                with self._reading():
                    found.append(upgrades.sweep_from(self._decode(path.read_bytes())))
            except _UNREADABLE:
                say(f"Skipping the damaged sweep {path}. Its command will write it again.")
        return sorted(found, key=lambda sweep: sweep.started)

    def sweep(self, name: str | None = None) -> Sweep:
        """The latest sweep with this name or id prefix."""
        sweeps = self.sweeps()
        if not sweeps:
            raise LmexpError(
                f"No sweeps in {self.root}. Run `python -m lmexp.train`, or pass --store DIR."
            )
        if name in (None, "latest"):
            return sweeps[-1]
        matches = [sweep for sweep in sweeps if sweep.name == name]
        if matches := matches or [sweep for sweep in sweeps if sweep.id.startswith(str(name))]:
            return matches[-1]
        latest = ", ".join(sweep.id for sweep in sweeps[:-11:-1])
        raise LmexpError(f"No sweep '{name}' in {self.root}. The latest are: {latest}.")

    def all_series(self) -> list[Series]:
        """The latest last. To pass over a damaged one would be to forget its champion."""
        found = []
        for name in self._names("series"):
            try:
                found.append(TypeAdapter(Series).validate_python(self.read(f"series/{name}")))
            except _UNREADABLE as error:
                path = self.shown / "series" / name
                raise LmexpError(f"{path} is damaged. Restore it, or delete it.") from error
        return sorted(found, key=lambda series: series.updated)

    def series(self, name: str | None = None) -> Series:
        """By default the latest."""
        every = self.all_series()
        if not (found := [series for series in every if name in (None, series.name)]):
            known = f" There are: {listed(series.name for series in every)}." if every else ""
            raise LmexpError(
                f"No series{f' named {name}' if name else ''} in {self.root}.{known} "
                "`python -m lmexp.challenge` starts one."
            )
        return found[-1]

    def save_series(self, series: Series) -> None:
        content = asdict(series) | {"updated": time.time()}
        self.write(f"series/{digest(series.name)}.json", encode(content))

    def run_ids(self) -> list[str]:
        return sorted({name.removesuffix(".old") for name in self._names("results")})

    def folder(self, run_id: str) -> Path:
        # A result that is being replaced steps aside for an instant.
        folder = self.root / f"results/{run_id}"
        with self._reading():
            return folder if folder.exists() else folder.with_suffix(".old")

    def run(self, run_id: str) -> Run | None:
        """The run, after checking each of its files; None if it is not in the store."""
        folder, name = self.folder(run_id), "run.json"
        try:
            with self._reading():
                run = upgrades.run_from(self._decode(_read(folder, name)))
                for name, checksum in run.files.items():
                    if zlib.crc32(_read(folder, name)) != checksum:
                        raise ValueError
        except _UNREADABLE as error:
            if not folder.exists():
                return None
            raise Damaged(
                f"Run {run_id} is damaged ({name}). The next sweep that needs it trains it again."
            ) from error
        return run

    def intact(self, run_id: str) -> Run | None:
        """As `run`, but a damaged one is named and counts as absent."""
        try:
            return self.run(run_id)
        except Damaged as error:
            say(str(error))
            return None

    def resolve(self, prefix: str) -> str:
        """An id prefix, `champion`, or `champion:SERIES`."""
        if prefix.partition(":")[0] == "champion":
            if not (champion := self.series(prefix.partition(":")[2] or None).champion):
                raise LmexpError("That series has no champion yet. Run its challenge again.")
            prefix = champion.run
        matches = [run_id for run_id in self.run_ids() if run_id.startswith(prefix)]
        if len(matches) > 1:
            raise LmexpError(
                f"'{prefix}' fits several runs: {', '.join(matches[:6])}. Type more of the id."
            )
        if not matches:
            raise LmexpError(f"No run '{prefix}' in {self.root}. `lmexp runs --all` lists the ids.")
        return matches[0]

    def find(self, prefix: str) -> Run:
        if not (run := self.run(self.resolve(prefix))):
            raise LmexpError(f"Run {prefix} has just been removed. Name another.")
        return run

    def history(self, run: Run) -> list[Row]:
        if HISTORY not in run.files:
            return []
        return self._decode(_read(self.folder(run.id), HISTORY))["rows"]

    def tensors(self, run: Run, name: str) -> dict[str, Array]:
        return safetensors.load(_read(self.folder(run.id), name))

    def publish(self, run: Run, files: dict[str, bytes]) -> None:
        """Write the run aside and rename it into place. The caller holds the run's lock."""
        run.files = {name: zlib.crc32(content) for name, content in files.items()}
        draft, final = self.root / "work" / f"{run.id}.new", self.root / "results" / run.id
        old = final.with_suffix(".old")
        with self.writing():
            try:
                draft.mkdir(parents=True, exist_ok=True)
                final.parent.mkdir(exist_ok=True)
                for name, content in (files | {"run.json": encode(run)}).items():
                    (draft / name).write_bytes(content)
                if lasting := run.seconds >= SYNC_WORTH_SECONDS:
                    _sync(*draft.iterdir(), draft)
                if final.exists():
                    shutil.rmtree(old, ignore_errors=True)
                    _rename(final, old)
                _rename(draft, final)
                if lasting:
                    _sync(final.parent)
                shutil.rmtree(old, ignore_errors=True)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
