"""Writes that leave a file whole or untouched."""

import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

RENAME_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2)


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
