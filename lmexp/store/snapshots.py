"""The store's copies of the files that a user's command ran with."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property

from pydantic import TypeAdapter, ValidationError

from lmexp.errors import LmexpError
from lmexp.package import digest
from lmexp.store import disk
from lmexp.store.folder import Store
from lmexp.store.formats import encode
from lmexp.store.records import Run

MOST_SYNCED = 100  # new files; to sync each of a large repository's would take many seconds
_HASH = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Snapshot:
    """A project at one moment. Paths are relative to its top, unless they lie outside it."""

    folder: str  # the one in which the command runs
    sources: dict[str, str]  # each file's hash, under which the store keeps its content
    executables: list[str]  # those of the sources that may be run
    data: dict[str, str]  # a mark of each other file's version; the store has none of them

    @cached_property
    def code_id(self) -> str:
        return digest(json.dumps([self.folder, self.sources, self.executables], sort_keys=True))

    @cached_property
    def data_id(self) -> str:
        return digest(json.dumps(self.data, sort_keys=True))

    @property
    def id(self) -> str:
        return digest(self.code_id + self.data_id)

    def changed_data(self, other: "Snapshot") -> list[str]:
        """Return the paths of the data that only one of the two has, or that differs."""
        paths = sorted(self.data.keys() | other.data.keys())
        return [path for path in paths if self.data.get(path) != other.data.get(path)]


def hash_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def keep(store: Store, snapshot: Snapshot, contents: Mapping[str, bytes]) -> None:
    """Store the snapshot, with the content of each of its sources, which is given by path."""
    new = [path for path, name in snapshot.sources.items() if _content(store, name) is None]
    with store.writing():
        for path in new:
            copy = store.root / "snapshots/contents" / snapshot.sources[path]
            disk.replace_file(copy, contents[path], lasting=len(new) <= MOST_SYNCED)
    if _snapshot(store, snapshot.id) is None:
        store.write(f"snapshots/{snapshot.id}.json", encode(asdict(snapshot)))


def of_run(store: Store, run: Run) -> Snapshot:
    snapshot = _snapshot(store, run.snapshot)
    if snapshot is None:
        raise LmexpError(f"The store's list of the files of run {run.id} is gone or damaged.")
    return snapshot


def content_of(store: Store, snapshot: Snapshot, path: str) -> bytes:
    content = _content(store, snapshot.sources[path])
    if content is None:
        raise LmexpError(
            f"The store's copy of {path} is gone or damaged. Restore {store.shown}/snapshots "
            "from a backup, or start a series under a new name."
        )
    return content


def _content(store: Store, name: str) -> bytes | None:
    if not _HASH.fullmatch(name):  # a store may come from anyone, and this becomes a path
        return None
    try:
        content = (store.root / f"snapshots/contents/{name}").read_bytes()
    except OSError:
        return None
    return content if hash_of(content) == name else None


def _snapshot(store: Store, snapshot_id: str) -> Snapshot | None:
    content = store.read(f"snapshots/{snapshot_id}.json")
    try:
        snapshot = TypeAdapter(Snapshot).validate_python(content)
    except ValidationError:
        return None
    stays_inside = all(map(_is_inside, [snapshot.folder, *snapshot.sources]))
    return snapshot if stays_inside and snapshot.id == snapshot_id else None


def _is_inside(path: str) -> bool:
    return not {"", "..", ".git"}.intersection(path.lower().split("/"))
