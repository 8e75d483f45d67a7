"""The four kinds of part, and what lmexp expects of a file of each kind."""

from typing import NamedTuple


class Kind(NamedTuple):
    folder: str  # where the user keeps such files
    defines: str  # the name of the class or function that the file must define
    n_positional: int  # how many of its first arguments are given by position
    offered: tuple[str, ...]  # the arguments that lmexp gives by name, if they are asked for


KINDS = {
    "model": Kind("models", "Model", 1, ("vocab",)),
    "optimizer": Kind(
        "optimizers", "optimizer", 1, ("vocab", "lr", "weight_decay", "beta1", "beta2")
    ),
    "schedule": Kind("schedules", "schedule", 1, ("warmup",)),
    "loss": Kind("losses", "loss", 2, ("model",)),
}
