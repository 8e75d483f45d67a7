"""What lmexp's figures are called in wandb."""

import re

from lmexp.store.formats import Json
from lmexp.store.records import Tracking

PROJECT = "lmexp"
MODES = {"dryrun": "offline", "run": "online", "shared": "online"}  # wandb's other names for them
_RENAMED = {
    "train_nll": "train/nll",
    "val_nll": "val/nll",
    "batch_loss": "train/batch_loss",
    "loss": "finder/loss",
    "loss_low": "finder/loss_low",
    "loss_high": "finder/loss_high",
}
DIAGNOSTICS = ("saturated", "dead", "grad_norm", "update_ratio")
SERIES = "series"  # a config key that is the same for a configuration's seeds


def series(tracking: Tracking) -> str:
    return re.sub(r" seed=\d+", "", f"{tracking.group} {tracking.name}")


def metric(column: str) -> str:
    """A history column's name in wandb: `dead_2` is `layer2/dead`."""
    name, _, layer = column.rpartition("_")
    if name in DIAGNOSTICS and layer.isdigit():
        return f"layer{layer}/{name}"
    return _RENAMED.get(column, re.sub("^update_ratio_", "update_ratio/", column))


def logged(row: Json) -> Json:
    return {metric(k): value for k, value in row.items() if k != "step" and value is not None}
