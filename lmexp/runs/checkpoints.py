"""A long run's state, kept so that an interruption costs seconds."""

import json
import zlib
from pathlib import Path

import numpy as np
from safetensors import numpy as safetensors

from lmexp.engines.training import Checkpoint
from lmexp.runs.store import Store, pack


def _path(store: Store, run_id: str) -> Path:
    return store.root / "work" / f"{run_id}.checkpoint"


def save(store: Store, run_id: str, engine: str, checkpoint: Checkpoint, seconds: float) -> None:
    notes = json.dumps([engine, checkpoint.step, checkpoint.history, seconds]).encode()
    extra = {"losses": checkpoint.losses.copy(), "notes": np.frombuffer(notes, np.uint8)}
    content = pack(checkpoint.state | extra)
    store.write(str(_path(store, run_id)), zlib.crc32(content).to_bytes(4) + content)


def load(store: Store, run_id: str, engine: str) -> tuple[Checkpoint, float] | None:
    """The checkpoint and the seconds spent on it, if it is whole and this engine's."""
    path = _path(store, run_id)
    raw = path.read_bytes() if path.exists() else b""
    if raw[:4] != zlib.crc32(raw[4:]).to_bytes(4) or not raw[4:]:
        return None
    state = safetensors.load(raw[4:])
    saved_by, step, history, seconds = json.loads(state.pop("notes").tobytes())
    losses = state.pop("losses")
    return (Checkpoint(step, state, history, losses), seconds) if saved_by == engine else None


def discard(store: Store, run_id: str) -> None:
    _path(store, run_id).unlink(missing_ok=True)
