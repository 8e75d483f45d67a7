"""From Hydra's overrides to validated jobs, and the launcher and sweeper that run them."""

import sys
from typing import Any

from lmexp import process

NOT_CROWNED = 3


def main(kind: Any) -> None:
    with process.command("Finished runs are stored; run the same command to go on."):
        from lmexp.launch import app
        from lmexp.store import SweepKind

        found = app.run(sys.argv[1:], SweepKind(kind)).challenge
    sys.exit(NOT_CROWNED if found and not found.crowned else 0)
