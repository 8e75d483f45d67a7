"""Hydra's task function, which stands for one command line from its start to its end."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lmexp.errors import LmexpError
from lmexp.launch.composing import as_given, resolved
from lmexp.launch.jobs import JobReader, Reader
from lmexp.store import Run, SweepKind
from lmexp.wording import by_key
from lmexp.workflows.grid import run_jobs
from lmexp.workflows.open_sweep import OpenSweep, open_sweep
from lmexp.workflows.plan import Ending, Plan


class Abort(BaseException):
    """It carries an error past Hydra, which would add a complaint of its own to an Exception."""

    def __init__(self, error: LmexpError) -> None:
        self.error = error


def gives_the_rate(arguments: Sequence[str]) -> bool:
    """Say whether the user has set lr, in any of Hydra's forms: lr=, +lr= or ++lr=."""
    return "lr" in by_key(arguments)


class Command:
    """The state of one command line. Hydra calls it as the task function if there is no -m.

    With lmexp's own sweeper, a workflow runs the whole command and leaves its `ending` here.

    Without -m, or under another sweeper, Hydra hands over jobs a batch at a time and does not say
    which is the last. Those batches form one grid, which ends when this context does.
    """

    def __init__(self, kind: SweepKind, reader: Reader, quiet: bool) -> None:
        self.kind = kind
        self.quiet = quiet
        self.began = time.monotonic()
        self.reader = reader
        self.parts = reader.parser.known if isinstance(reader, JobReader) else {}
        self.resources = ExitStack()  # what lasts as long as the command does
        self.ending: Ending | None = None
        self._grid: OpenSweep | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self.resources:
            if self._grid and error is None:
                self._grid.print_answer()
                self.ending = self._grid.finish()

    def __call__(self, config: DictConfig) -> float:
        """Train one run unless the store has it. Return its loss, or infinity."""
        hydra = HydraConfig.get()
        overrides = as_given(hydra.overrides.task)
        try:
            if hydra.mode == RunMode.RUN and "sweep" in hydra.runtime.choices:
                raise LmexpError("+sweep describes several runs. Add -m to the command.")
            job = self.reader.read(resolved(config), overrides)
            plan = Plan(
                jobs=[job],
                options=self.reader.options,
                store=self.reader.store,
                command=overrides,
                rate_is_fixed=gives_the_rate(overrides),
                quiet=self.quiet,
                script=self.reader.script,
            )
            runs = self.add_to_grid(plan)
        except LmexpError as error:
            raise Abort(error) from error
        return runs[0].loss if runs else float("inf")

    def add_to_grid(self, plan: Plan) -> list[Run]:
        """Run the plan's jobs as one more batch. The first plan opens the grid."""
        self.reader.refuse_unused()
        if self.kind.is_search or plan.options.settle:
            raise LmexpError(
                "A search chooses its own batches, so it needs lmexp's own sweeper. Add -m, and "
                "remove any hydra/sweeper."
            )
        if self._grid is None:
            grid = open_sweep(SweepKind.GRID, plan, self.reader.executor())
            self._grid = self.resources.enter_context(grid)
        return run_jobs(self._grid, plan.jobs)
