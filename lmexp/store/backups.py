"""Exact copies of the user's files, made before lmexp overwrites them."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

import platformdirs

from lmexp.errors import LmexpError
from lmexp.store.folder import Store

Files = dict[str, bytes]  # by their path from the current folder

_UP = "(parent folder)"
NAME = re.compile(r"saved-[0-9a-f]{10}")


def save(store: Store, files: Files) -> str:
    """Keep the files under backups/NAME, and return that name, which depends on them alone."""
    content_hash = _hash(files)
    name = f"saved-{content_hash[:10]}"
    for location, content in files.items():
        store.write(f"backups/{name}/{_as_kept(location)}", content)
    with suppress(OSError):
        marker = _trust_marker(content_hash)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return name


def load(store: Store, name: str, trust: bool) -> Files:
    """Return a backup's files. A store may come from anyone, so they must once have been yours."""
    folder = store.root / "backups" / name
    files = {}
    for path in folder.rglob("*"):
        if path.is_file():
            location = path.relative_to(folder).as_posix().replace(f"{_UP}/", "../")
            files[location] = path.read_bytes()
    if not files:
        raise LmexpError(f"No backup '{name}' in {store.shown / 'backups'}. Name one that is.")
    if not trust and not _trust_marker(_hash(files)).exists():
        raise LmexpError(
            f"The files in {store.shown / 'backups' / name} were never yours, or have been "
            "altered. Read them, and then pass --trust-source."
        )
    return files


def _as_kept(location: str) -> str:
    """A script's files may lie above the current folder, and their backup must not."""
    return "/".join(_UP if part == ".." else part for part in location.split("/"))


def _hash(files: Files) -> str:
    hashes = {location: hashlib.sha256(content).hexdigest() for location, content in files.items()}
    return hashlib.sha256(ascii(sorted(hashes.items())).encode()).hexdigest()


def _trust_marker(content_hash: str) -> Path:
    return platformdirs.user_data_path("lmexp") / "trusted" / content_hash
