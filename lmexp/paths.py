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


@cache
def source_hash(*folders: str) -> str:
    """Hash the Python files under these folders; by default, all that a result depends on."""
    digest = hashlib.sha256()
    for folder in folders or ("data", "model", "engines"):
        for file in sorted((PACKAGE / folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
