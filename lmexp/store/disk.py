"""Writes that leave a file whole or untouched."""

import os
import sys
import uuid
from pathlib import Path

RENAME_PATIENCE_SECONDS = 4


def sync(*paths: Path) -> None:
    """Have these files and folders on the disk itself, so that they survive a power cut."""
    for path in paths:
        is_file = path.is_file()
        if sys.platform == "win32" and not is_file:  # Windows cannot open a folder
            continue
        descriptor = os.open(path, os.O_RDWR if is_file else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def rename(old: Path, new: Path) -> None:
    """Rename a file or a folder, even if a virus scanner on Windows holds it for a moment."""
    try:
        old.replace(new)
    except PermissionError:
        import tenacity  # slow to import, and seldom needed

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PermissionError),
            wait=tenacity.wait_exponential(multiplier=0.05),
            stop=tenacity.stop_before_delay(RENAME_PATIENCE_SECONDS),
            reraise=True,
        )
        retrying(old.replace, new)


def replace_file(path: Path, content: bytes, lasting: bool = False) -> None:
    """Write a file, whose old content stays until the new is whole.

    A `lasting` file is synced to the disk first.
    """
    draft = path.parent / f".{uuid.uuid4().hex}"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        if lasting:
            sync(draft)
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)
