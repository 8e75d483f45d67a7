"""Hydra, and nothing else: from overrides to a plan, and Hydra's launchers as executors."""

import sys

from lmexp import process


def main(kind: str) -> None:
    """Carry out this process's command line. `kind` names a SweepKind."""
    with process.command("Finished runs are stored; run the same command to go on."):
        # These imports take a moment, during which Ctrl-C must already be answered.
        from lmexp.execution import workers
        from lmexp.launch import app
        from lmexp.store import SweepKind

        ending = app.run(sys.argv[1:], SweepKind(kind))
    status = ending.challenge.exit_status if ending and ending.challenge else 0
    if ending and ending.sweep.stopped and workers.any_is_stuck():
        process.exit_at_once(status)
    if status:
        sys.exit(status)
