"""What produced a result."""

import platform
import shutil
import subprocess
from functools import cache
from importlib.metadata import version
from typing import Any

from lmexp.paths import PACKAGE, source_hash


@cache
def provenance() -> dict[str, Any]:
    commit = None
    if (PACKAGE.parent / ".git").exists() and shutil.which("git"):
        describe = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
        commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
    return {
        "versions": {name: version(name) for name in ("lmexp", "torch", "numba", "numpy")},
        "python": platform.python_version(),
        "machine": platform.machine(),
        "commit": commit,
        "source": source_hash(),
    }
