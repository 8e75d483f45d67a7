"""Hydra, and nothing else: from overrides to a plan, and Hydra's launchers as executors."""

import sys

from lmexp import process


def main(kind: str) -> None:
    """Carry out this process's command line. `kind` names a SweepKind."""
    ending = None
    with process.command("Finished runs are stored; run the same command to go on."):
        # These imports take a moment, during which Ctrl-C must already be answered.
        from lmexp.launch import app
        from lmexp.store import SweepKind

        ending = app.run(sys.argv[1:], SweepKind(kind))
    if ending and ending.challenge:
        sys.exit(ending.challenge.exit_status)
