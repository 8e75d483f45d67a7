"""A run's checkpoint file: tensors and JSON in one safetensors file, behind a checksum."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import numpy as safetensors

from lmexp.models.family import under
from lmexp.store import Store
from lmexp.store.folder import pack
from lmexp.training.loop import Checkpoint
from lmexp.training.snapshot import Snapshot

CHECKSUM_BYTES = 4
TENSOR_FIELDS = ("engine_state", "selector_state", "pending")  # of a Checkpoint


@dataclass(frozen=True)
class SavedRun:
    folds: list[Checkpoint]  # all but the last are finished
    engine: str
    device: str
    seconds: float  # spent on it so far, which in a stack is its share
    rate: float | None  # the one that lr=auto found


def checkpoint_of(store: Store, run_id: str, part: str = "checkpoint") -> Path:
    """Return the path of a file that a run keeps only while it is unfinished."""
    return store.root / "work" / f"{run_id}.{part}"


def save(store: Store, run_id: str, saved: SavedRun) -> None:
    tensors = {}
    fold_notes = []
    for number, fold in enumerate(saved.folds):
        fields = dict(vars(fold))
        for field in TENSOR_FIELDS:
            for name, value in fields.pop(field).items():
                tensors[f"{number} {field} {name}"] = value.copy()
        fields["snapshot"] = vars(fold.snapshot)
        fold_notes.append(fields)
    notes = vars(saved) | {"folds": fold_notes}
    tensors["notes"] = np.frombuffer(json.dumps(notes).encode(), np.uint8)
    content = pack(tensors)
    store.write(str(checkpoint_of(store, run_id)), _checksum(content) + content)


def load(store: Store, run_id: str) -> SavedRun | None:
    """Return the run's checkpoint, if it has one that is whole."""
    path = checkpoint_of(store, run_id)
    if not path.exists():
        return None
    raw = path.read_bytes()
    content = raw[CHECKSUM_BYTES:]
    if not content or raw[:CHECKSUM_BYTES] != _checksum(content):
        return None

    tensors = safetensors.load(content)
    notes = json.loads(tensors["notes"].tobytes())
    folds = []
    for number, fields in enumerate(notes.pop("folds")):
        for field in TENSOR_FIELDS:
            fields[field] = under(tensors, f"{number} {field} ")
        fields["snapshot"] = Snapshot(**fields["snapshot"])
        folds.append(Checkpoint(**fields))
    return SavedRun(folds=folds, **notes)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
