"""The kinds of part."""

from typing import NamedTuple


class Kind(NamedTuple):
    folder: str
    defines: str
    leading: int  # arguments that are given by position
    given: tuple[str, ...]  # those that lmexp gives by name, if they are asked for


KINDS = {
    "model": Kind("models", "Model", 1, ("vocab",)),
    "optimizer": Kind(
        "optimizers", "optimizer", 1, ("vocab", "lr", "weight_decay", "beta1", "beta2")
    ),
    "schedule": Kind("schedules", "schedule", 1, ("warmup",)),
    "loss": Kind("losses", "loss", 2, ("model",)),
}
