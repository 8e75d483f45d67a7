"""What a part can read besides its own files, in the form in which it enters a run's id."""

import hashlib
import os
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Self

from lmexp.package import digest, near


class Target(StrEnum):
    """Each value is the prefix of such a read's key in a run's record."""

    VARIABLE = "$"  # an environment variable
    PATH = "path "  # whether there is a file or a folder at a path, and which file
    LISTING = "listing of "  # the names in a folder


@dataclass(frozen=True)
class Read:
    target: Target
    name: str

    @classmethod
    def at(cls, target: Target, path: str) -> Self:
        """Name the path from the current folder, so that a project keeps its ids if it moves."""
        return cls(target, near(Path(path).absolute()).as_posix())

    @property
    def key(self) -> str:
        return f"{self.target}{self.name}"

    def value(self) -> str | None:
        """Return a hash of what the read finds at this moment, or None if it finds nothing."""
        if self.target is Target.VARIABLE:
            return digest(os.environ[self.name]) if self.name in os.environ else None
        try:
            if self.target is Target.LISTING:
                return digest(repr(sorted(entry.name for entry in Path(self.name).iterdir())))
            return _value_of_path(Path(self.name))
        except (OSError, ValueError):
            return None


def _value_of_path(path: Path) -> str:
    status = path.stat()
    if not path.is_file():
        return "present"
    return _hash_of_file(path.absolute(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=256)
def _hash_of_file(path: Path, modified: int, size: int) -> str:
    """Hash the file. Its time and size serve as the key of the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
