"""Whether runs are logged online, offline or not at all."""

import os
from enum import StrEnum, auto

from lmexp.errors import LmexpError


class Mode(StrEnum):
    AUTO = auto()  # Only wandb's settings files and the credentials can decide, in the client.
    ONLINE = auto()
    OFFLINE = auto()
    DISABLED = auto()


_WANDBS_OTHER_NAMES = {"dryrun": Mode.OFFLINE, "run": Mode.ONLINE, "shared": Mode.ONLINE}


def mode_named(name: str) -> Mode:
    try:
        return Mode(_WANDBS_OTHER_NAMES.get(name, name))
    except ValueError:
        raise LmexpError(
            f"WANDB_MODE={name} is not valid. Use online, offline or disabled."
        ) from None


def resolve(setting: str) -> Mode:
    """Return the mode that `wandb.mode` names, where `auto` follows wandb's variables."""
    if setting != Mode.AUTO:
        return mode_named(setting)
    if os.environ.get("WANDB_DISABLED", "").lower() in ("true", "1"):
        return Mode.DISABLED
    return mode_named(os.environ.get("WANDB_MODE", "").lower() or Mode.AUTO)
