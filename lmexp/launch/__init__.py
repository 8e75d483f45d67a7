"""Hydra, and nothing else: from overrides to a plan, and Hydra's launchers as executors."""

import sys

from lmexp import process

NOT_CROWNED = 3  # the exit status of a challenge that leaves the champion as it was


def main(kind: str) -> None:
    """Carry out this process's command line. `kind` names a SweepKind."""
    with process.command("Finished runs are stored; run the same command to go on."):
        # These imports take a moment, during which Ctrl-C must already be answered.
        from lmexp.launch import app
        from lmexp.store import SweepKind

        ending = app.run(sys.argv[1:], SweepKind(kind))
        if ending and ending.challenge and not ending.challenge.crowned:
            sys.exit(NOT_CROWNED)
