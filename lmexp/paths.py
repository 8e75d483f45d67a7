"""Where lmexp's own files are, and the hash that names things."""

import hashlib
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


def near(path: Path) -> Path:
    """From the current folder, if it is in there."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
