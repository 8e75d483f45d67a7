"""The options of a sweep, which change no run's result."""

import os
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lmexp.errors import LmexpError
from lmexp.settings.validation import Float, Int, Positive, Settings, setting


class WandbOptions(Settings):
    """Whether runs are mirrored to wandb, and where."""

    mode: Literal["auto", "online", "offline", "disabled"] = setting(
        "online, offline, disabled, or auto: as wandb is set up, and offline if not logged in"
    )
    project: str | None = setting(
        "null is wandb's own setting, or else lmexp", pattern=r"^[^/\\#?%:]{1,128}$"
    )
    entity: str | None = setting("The wandb team or user; null is your default")
    weights: bool = setting("Log each run's weights as an artifact")

    @property
    def wanted(self) -> bool:
        """Whether runs are logged at all, online or offline."""
        mode = os.getenv("WANDB_MODE") if self.mode == "auto" else self.mode
        return mode != "disabled"

    @property
    def place(self) -> tuple[str | None, str | None]:
        """The project and the entity. A run keeps them for a later `lmexp sync`."""
        project = self.project or os.getenv("WANDB_PROJECT")
        entity = self.entity or os.getenv("WANDB_ENTITY")
        return project, entity


class Options(Settings):
    """How a sweep is run and kept. None of these is part of a run's id."""

    name: str | None = setting("A name for the sweep, or for a series of challenges", max_length=80)
    settle: bool = setting("Go on training until the sweep's answer is settled")
    budget: Positive = setting("Seconds that settle=true, lmexp.tune or lmexp.challenge may take")
    timeout: Positive | None = setting("Seconds after which a run is ended, and counts as failed")
    note: str | None = setting("For a challenge: what the edit was, for the series' history")
    max_cost: Annotated[Float, Field(ge=1)] | None = setting(
        "For a series: the most parameters and compute, as a multiple of its first champion's"
    )
    revert: bool = setting("For a challenge: put the champion's files back if the edit loses")
    eps: Positive | None = setting(
        "The smallest gain that is worth a larger model, in nats; null is 0.5% of the score"
    )
    workers: Annotated[Int, Field(ge=1)] | Literal["auto"] | None = setting(
        "Runs at a time; null is all usable cores, or one for a command after --"
    )
    shard: str | None = setting("i/n trains slice i of n, from 0 or from 1", pattern=r"^\d+/\d+$")
    store: str = setting("The folder that keeps every result", min_length=1)
    data_id: str | None = setting("Refuse any words but those with this id, as printed commands do")
    trust_source: bool = setting("Let NAME@RUN execute stored files that were never yours")
    force: bool = setting("Retrain runs that have finished")
    checkpoint_seconds: Positive = setting("Time between the checkpoints of a long run")
    wandb: WandbOptions

    @model_validator(mode="after")
    def _check_shard(self) -> Self:
        index, count = self.slice
        if index > count or count == 0:
            raise ValueError(f"shard={self.shard} does not exist: i/n needs 0 <= i <= n and n >= 1")
        return self

    @property
    def for_challenges(self) -> list[str]:
        """The options that were given and that only a challenge has a use for."""
        return [key for key in ("note", "max_cost", "revert") if getattr(self, key)]

    def refuse_unless_same(self, first: "Options") -> None:
        """Raise if an option is not as the sweep's first job has it."""
        for key, value in self:
            if value != getattr(first, key):
                raise LmexpError(f"{key} applies to a whole sweep, so it takes one value.")

    @property
    def slice(self) -> tuple[int, int]:
        """The i and the n of shard=i/n."""
        index, count = (self.shard or "0/1").split("/")
        return int(index), int(count)


class ScriptOptions(Options):
    """The options when a user's command takes the place of a model."""

    metric: str | None = setting(
        "The name that the script prints before its score, or logs to wandb", pattern=r"[^\W_]"
    )
    maximize: bool | None = setting("Whether a higher score is better, unless its name tells")
    eps: Positive | None = setting("The smallest gain worth having; null is 0.5% of the score")
    max_cost: Annotated[Float, Field(ge=1)] | None = setting(
        "For a series: the most seconds a run, as a multiple of its first champion's"
    )
    trust_source: bool = setting("Let a champion run whose command and files were never yours")
