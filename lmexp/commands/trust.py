"""A store may come from anyone, so a stored command runs only if it was once this user's own."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from lmexp.store.snapshots import Snapshot


def trust(arguments: Sequence[str], snapshot: Snapshot) -> None:
    marker = _marker(arguments, snapshot)
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def is_trusted(arguments: Sequence[str], snapshot: Snapshot) -> bool:
    return os.path.exists(_marker(arguments, snapshot))  # noqa: PTH110 (which never raises)


def _marker(arguments: Sequence[str], snapshot: Snapshot) -> Path:
    content = ascii([list(arguments), snapshot.folder, sorted(snapshot.sources.items())])
    name = hashlib.sha256(content.encode()).hexdigest()
    return platformdirs.user_data_path("lmexp") / "trusted" / name
