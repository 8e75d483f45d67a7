"""Hydra's task function, and what else one command line needs to remember."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lmexp.errors import LmexpError
from lmexp.launch.compose import resolved, typed

if TYPE_CHECKING:
    from lmexp.launch.session import Session


class Abort(BaseException):
    """Carries an error past Hydra, which would add a complaint of its own to an Exception."""

    def __init__(self, error: LmexpError) -> None:
        self.error = error


@dataclass
class Command:
    """As a context, it ends the sweep that a launcher has left open for further batches."""

    tune: bool = False
    quiet: bool = False
    session: Session | None = None
    sweep_id: str | None = None
    began: float = field(default_factory=time.monotonic)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.session:
            with self.session:
                if kind is None:
                    self.sweep_id = self.session.sweep.id
                    self.session.conclude()

    def __call__(self, config: DictConfig) -> float:
        """Train one run unless the store has it. Returns validation NLL, or infinity."""
        from lmexp.launch.session import Session

        hydra = HydraConfig.get()
        try:
            if hydra.mode == RunMode.RUN and "sweep" in hydra.runtime.choices:
                raise LmexpError("+sweep describes several runs. Add -m to the command.")
            overrides = typed(hydra.overrides.task)
            with Session(overrides, quiet=self.quiet) as session:
                (run,) = session.run(session.admit([resolved(config)], [overrides]))
                self.sweep_id = session.sweep.id
                session.conclude()
        except LmexpError as error:
            raise Abort(error) from error
        return run.val_nll


@dataclass
class Member:
    """The task function under another launcher, which sends it to each job's process."""

    sweep_id: str = ""

    def __call__(self, config: DictConfig) -> float:
        from lmexp.launch.session import Session

        with Session([]) as session:
            (run,) = session.run(session.join(self.sweep_id, resolved(config)))
            session.finish()
        return run.val_nll
