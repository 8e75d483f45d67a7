"""Where lmexp's own files are, and a fingerprint of the code that computes numbers."""

import hashlib
from functools import cache
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent
# A checkout keeps conf/ and sweeps/ beside the package; a wheel carries them inside it.
_ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
CONF = _ROOT / "conf"
SWEEPS = _ROOT / "sweeps"


def user_cache() -> Path:
    return platformdirs.user_cache_path("lmexp")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


@cache
def source_hash(*patterns: str) -> str:
    """Hash the package's files that match these patterns."""
    files = [file for pattern in patterns for file in sorted(PACKAGE.glob(pattern))]
    return digest("".join(file.read_text("utf-8") for file in files))
