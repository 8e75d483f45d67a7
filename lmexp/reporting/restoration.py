"""What putting files back did, and how to undo it."""

from lmexp.reporting import command_lines
from lmexp.store import Store
from lmexp.store.restoring import Restoration
from lmexp.wording import listed


def restoration_lines(store: Store, restoration: Restoration, owner: str) -> list[str]:
    """`owner` names the run or the backup that the files came from."""
    lines = []
    if restoration.written:
        lines.append(f"Restored {listed(restoration.written)} from {owner}.")
    if restoration.backup:
        undo = command_lines.reading(store, "restore", restoration.backup)
        lines.append(f"What was there is kept, and `{undo}` brings it back.")
    for location in restoration.outside:
        lines.append(f"Warning: {location} differs, and is left so: it is outside this project.")
    return lines
