"""What produced a result."""

import platform
import shutil
import subprocess
from functools import cache
from importlib.metadata import version

from lmexp.paths import PACKAGE
from lmexp.store.records import Provenance


@cache
def provenance(source: str) -> Provenance:
    commit = None
    if (PACKAGE.parent / ".git").exists() and shutil.which("git"):
        describe = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
        commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
    versions = {name: version(name) for name in ("lmexp", "torch", "numba", "numpy")}
    return Provenance(versions, platform.python_version(), platform.machine(), commit, source)
