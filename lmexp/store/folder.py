"""The store: a folder in which every file appears whole or not at all."""

import errno
import json
import os
import shutil
import sys
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from io import FileIO
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from safetensors import numpy as safetensors

from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.package import digest, near
from lmexp.store import records
from lmexp.store.records import FORMAT, Json, Row, Run, Series, Sweep, encode
from lmexp.terminal import say
from lmexp.wording import listed

Folder = str | os.PathLike[str]
HISTORY, WEIGHTS, WORDS = "history.json", "weights.safetensors", "words.safetensors"
SYNC_WORTH_SECONDS = 0.1  # syncing would add over a tenth to a shorter run
RENAME_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2)
_UNREADABLE = (OSError, ValueError, TypeError, KeyError, AttributeError)


class Damaged(LmexpError):
    """A file that was written whole no longer is."""


def pack(tensors: dict[str, Array]) -> bytes:
    return safetensors.save(tensors, {"format": str(FORMAT)})


def _read(folder: Path, name: str) -> bytes:
    # Joining and opening with pathlib costs more than reading such small files does.
    with FileIO(f"{folder}/{name}") as file:
        return file.readall()


def _sync(*paths: Path) -> None:
    """Have these files and folders on the disk itself, so that they survive a power cut."""
    for path in paths:
        if sys.platform != "win32" or path.is_file():  # Windows cannot open a folder
            descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _rename(old: Path, new: Path) -> None:
    """On Windows, a virus scanner holds a new file for a moment."""
    for pause in RENAME_PAUSES:
        with suppress(PermissionError):
            old.replace(new)
            return
        time.sleep(pause)
    old.replace(new)


def replace_file(path: Path, content: bytes, lasting: bool = False) -> None:
    """The old content stays until the new is whole."""
    draft = path.parent / f".{uuid.uuid4().hex}"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        if lasting:
            _sync(draft)
        _rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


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
                    found.append(records.sweep_from(self._decode(path.read_bytes())))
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
                run = records.run_from(self._decode(_read(folder, name)))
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


def size(store: Store, run_ids: list[str]) -> int:
    """The bytes of their results."""
    return sum(f.stat().st_size for i in run_ids for f in store.folder(i).glob("*"))


def unneeded(store: Store, run_ids: list[str]) -> list[str]:
    """Those that are no champion's, and that no second sweep uses."""
    crowned = [c for series in store.all_series() for c in series.challenges if c.crowned]
    champions = {run_id for challenge in crowned for run_id in (challenge.run, *challenge.scored)}
    users = Counter(run_id for other in store.sweeps() for run_id in other.runs)
    return [i for i in dict.fromkeys(run_ids) if users[i] < 2 and i not in champions]


def heirs(store: Store, run_ids: list[str]) -> list[str]:
    staying = (store.intact(i) for i in store.run_ids() if i not in run_ids)
    return [run.id for run in staying if run and run.settings["init_from"] in run_ids]


def remove(store: Store, run_ids: list[str], whole: Sweep | None) -> list[str]:
    """Returns the runs that went: a sweep may have taken up some while the user was asked."""
    going = unneeded(store, run_ids)
    owners = [sweep for sweep in store.sweeps() if sweep.runs.keys() & going or sweep == whole]
    with ExitStack() as locks, store.writing():
        for sweep in owners:
            if not locks.enter_context(store.locked(f"sweep-{sweep.id}")):
                raise LmexpError(f"Sweep {sweep.id} is running. Stop it, or wait for its end.")
        going = [run_id for run_id in going if _remove(store, run_id)]
        for sweep in owners:
            sweep.runs = {i: values for i, values in sweep.runs.items() if i not in going}
            sweep.stages = {s: [i for i in v if i in sweep.runs] for s, v in sweep.stages.items()}
            if sweep.runs and not whole:
                store.save_sweep(sweep)
            else:
                (store.root / f"sweeps/{sweep.id}.json").unlink()
                (store.root / f"figures/{sweep.id}.png").unlink(missing_ok=True)
    return going


def _remove(store: Store, run_id: str) -> bool:
    """All that the store has of a run, but for wandb's ledger."""
    patterns = f"results/{run_id}*", f"work/{run_id}.checkpoint", f"wandb/*run-*-{run_id}-*"
    with store.locked(run_id) as ours:
        for path in [path for pattern in patterns if ours for path in store.root.glob(pattern)]:
            if path.is_dir():  # first out of sight, so that no reader finds half of it
                shutil.rmtree(path.replace(store.root / "work" / f"{path.name}.gone"))
            else:
                path.unlink()
        return ours
