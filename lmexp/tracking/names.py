"""The names under which a run's settings and history appear in wandb."""

from lmexp.store import Tracking
from lmexp.store.formats import Json

DEFAULT_PROJECT = "lmexp"
SERIES = "series"  # a config key that is the same for all the seeds of a configuration

_LAYER_DIAGNOSTICS = ("saturated", "dead", "grad_norm", "update_ratio")
_RENAMED = {
    "train_nll": "train/nll",
    "val_nll": "val/nll",
    "batch_loss": "train/batch_loss",
    "loss": "finder/loss",
    "loss_low": "finder/loss_low",
    "loss_high": "finder/loss_high",
}
# `wandb leet` orders its panels by name, so the losses are logged again under names that lead.
_LEADING = {"val_nll": "NLL/val", "train_nll": "NLL/train", "batch_loss": "NLL/batch"}


def series(tracking: Tracking) -> str:
    """Return a run's group and name, without its seed."""
    words = f"{tracking.group} {tracking.name}".split(" ")
    return " ".join(word for word in words if not word.startswith("seed="))


def is_diagnostic(column: str) -> bool:
    return column.rpartition("_")[0] in _LAYER_DIAGNOSTICS


def metric(column: str) -> str:
    """Return a history column's name in wandb. For example, `dead_2` is `layer2/dead`."""
    diagnostic, _, layer = column.rpartition("_")
    if is_diagnostic(column) and layer.isdigit():
        return f"layer{layer}/{diagnostic}"
    if column.startswith("update_ratio_"):
        return f"update_ratio/{column.removeprefix('update_ratio_')}"
    return _RENAMED.get(column, column)


def of_script(metric: str) -> str:
    """Return the name in wandb of a script's metric, which is the user's own."""
    return metric.lstrip("^")


def renamed(row: Json) -> Json:
    """Return a row's numbers under their names in wandb, which keeps the step apart."""
    numbers = {}
    for column, value in row.items():
        if column != "step" and value is not None:
            numbers[metric(column)] = value
    return numbers


def history_row(row: Json, script_metric: str | None = None) -> Json:
    """Return all that is logged at one step."""
    if script_metric:
        return {of_script(script_metric): row["score"]}
    numbers = renamed(row)
    for column, name in _LEADING.items():
        if row.get(column) is not None:
            numbers[name] = row[column]
    return numbers
