"""The Brown corpus as NLTK ships it: a zip of files such as ca01, in which a token is word/tag."""

import re
from pathlib import Path

from lmexp.data import files

_TEXT_FILE = re.compile(r"(^|/)c[a-r]\d\d$")


def read_brown(path: Path) -> str:
    """Return the text of its files in order, without their tags."""
    archive = files.open_archive(path, files.read_bytes(path, decompress=False))
    names = sorted(name for name in archive.namelist() if _TEXT_FILE.search(name))
    tagged = b" ".join(archive.read(name) for name in names).decode("latin-1")
    return " ".join(token.rpartition("/")[0] for token in tagged.split())
