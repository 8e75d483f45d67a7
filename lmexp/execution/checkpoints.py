"""A long run's state, kept so that an interruption costs seconds."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import numpy as safetensors

from lmexp.models.family import Weights
from lmexp.store.folder import Store, pack
from lmexp.training.engine import under
from lmexp.training.loop import Checkpoint


@dataclass
class Saved:
    folds: list[Checkpoint]  # all but the last are finished
    engine: str
    seconds: float
    rate: float | None  # the one that lr=auto found


def _path(store: Store, run_id: str) -> Path:
    return store.root / "work" / f"{run_id}.checkpoint"


def save(store: Store, run_id: str, saved: Saved) -> None:
    tensors, folds = Weights(), []
    for number, fold in enumerate(saved.folds):
        tensors |= {f"{number} state {name}": value for name, value in fold.state.items()}
        tensors |= {f"{number} kept {name}": value for name, value in fold.kept.items()}
        tensors[f"{number} losses"] = fold.losses.copy()
        folds.append([fold.step, fold.history])
    notes = json.dumps([folds, saved.engine, saved.seconds, saved.rate]).encode()
    content = pack(tensors | {"notes": np.frombuffer(notes, np.uint8)})
    store.write(str(_path(store, run_id)), zlib.crc32(content).to_bytes(4) + content)


def load(store: Store, run_id: str, engine: str) -> Saved | None:
    """The checkpoint, if it is whole and this engine's."""
    path = _path(store, run_id)
    raw = path.read_bytes() if path.exists() else b""
    if raw[:4] != zlib.crc32(raw[4:]).to_bytes(4) or not raw[4:]:
        return None
    tensors = safetensors.load(raw[4:])
    folds, *about = json.loads(tensors["notes"].tobytes())
    saved = Saved([], *about)
    for number, (step, history) in enumerate(folds):
        state, kept = under(tensors, f"{number} state "), under(tensors, f"{number} kept ")
        saved.folds.append(Checkpoint(step, state, kept, history, tensors[f"{number} losses"]))
    return saved if saved.engine == engine else None


def discard(store: Store, run_id: str) -> None:
    _path(store, run_id).unlink(missing_ok=True)
