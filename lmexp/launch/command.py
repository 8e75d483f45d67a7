"""Hydra's task function: one command line, from its first batch to its answer."""

import math
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from typing import Self

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lmexp.data.audit import SmallValidation
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.identity import MLP_CODE, identify
from lmexp.execution.jobs import Job
from lmexp.execution.runner import Runner
from lmexp.launch.configs import resolved, typed
from lmexp.launch.plan import Crew, Plan, Request, asking, begin, by_key, finish, saved, train
from lmexp.models import baselines
from lmexp.models.parsing import Parser, Parts
from lmexp.package import outdated
from lmexp.reporting.closing import print_closing_lines
from lmexp.settings.options import Options
from lmexp.settings.spec import RunSpec
from lmexp.settings.values import Config
from lmexp.store import Challenge, Stage, Store, SweepKind, word_lists
from lmexp.studies import Study
from lmexp.terminal import show
from lmexp.tracking.mirror import Mirror

_VERDICT = "outcome", "gain", "gain_low", "gain_high"


class Abort(BaseException):
    """Carries an error past Hydra, which would add a complaint of its own to an Exception."""

    def __init__(self, error: LmexpError) -> None:
        self.error = error


def _on_its_words(spec: RunSpec, wanted: str | None, store: Store) -> RunSpec:
    """A printed command names its words by their id, since a path may come to hold others."""
    with suppress(LmexpError):
        if not wanted or load(spec.data).id == wanted:
            return spec
    if found := word_lists.locate(store, str(wanted), spec.data):
        return spec.but(data=found.spec)
    word_lists.refuse_misread(store, str(wanted))
    raise LmexpError(
        f"These settings no longer give the words and split of data_id={wanted}. Set data.path "
        "to where they are now, or remove data_id to train on other words."
    )


def _crew(plan: Plan, held: ExitStack, quiet: bool, deadline: float = math.inf) -> Crew:
    mirror = held.enter_context(closing(Mirror(plan.store, plan.options.wandb.mode)))
    return Crew(held.enter_context(closing(Runner(plan.options))), mirror, quiet, deadline)


class Command:
    """As a context, it ends the sweep that a launcher has left open for further batches."""

    def __init__(self, kind: SweepKind, parts: Parts, quiet: bool) -> None:
        self.kind, self.parse, self.quiet = kind, Parser(parts), quiet
        self.began, self.held = time.monotonic(), ExitStack()
        self.plan: Plan | None = None
        self.salt = ""  # what else sets its sweep apart
        self.challenge: Challenge | None = None
        self.crew: Crew  # from the first batch on
        self._stores: dict[Options, Store] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self.held:
            if self.plan and kind is None:
                self.print_answer()
                if found := self.challenge:
                    runs = [run for run in self.crew.results.values() if run]
                    summary = {key: getattr(found, key) for key in _VERDICT}
                    self.crew.mirror.analysis(found.sweep, runs, {}, summary)
                finish(self.crew)

    def __call__(self, config: DictConfig) -> float:
        """Train one run unless the store has it. Returns validation NLL, or infinity."""
        hydra = HydraConfig.get()
        try:
            if hydra.mode == RunMode.RUN and "sweep" in hydra.runtime.choices:
                raise LmexpError("+sweep describes several runs. Add -m to the command.")
            overrides = typed(hydra.overrides.task)
            plan, jobs = self.admit(overrides, None, [resolved(config)], [overrides])
            return train(plan, self.crew, jobs)[0].val_nll
        except LmexpError as error:
            raise Abort(error) from error

    @property
    def options(self) -> Options:
        """Known once a job has been identified."""
        return next(iter(self._stores))

    def identify(self, config: Config) -> Job:
        spec, options = self.parse(config)
        if not self._stores:
            self._stores[options] = Store(options.store)
        if options not in self._stores:
            key = next(key for key, value in options if value != getattr(self.options, key))
            raise LmexpError(f"{key} applies to a whole sweep, so it takes one value.")
        store = self._stores[options]
        return identify(_on_its_words(spec, options.data_id, store), store)

    def admit(
        self,
        words: list[str],
        name: str | None,
        configs: Iterable[Config],
        overrides: Sequence[Sequence[str]],
        stages: Sequence[Stage] = ("grid",),
    ) -> tuple[Plan, list[Job]]:
        """Add a batch to the sweep. Every job is validated before anything is written."""
        jobs = [self.identify(config) for config in configs]
        if (
            self.kind != SweepKind.TUNE
        ):  # whose first batch may not have each model, and which checks
            self.parse.refuse_unused()
        batch = [*map(Request, jobs, map(by_key, overrides), stages)]
        earlier = self.plan.requests if self.plan else ()
        if self.plan:
            self.plan = saved(asking(self.plan, [*earlier, *batch]))
        else:
            self.plan = self._open(begin(self.kind, words, name, self.options, batch, self.salt))
        known = {request.job.spec.data for request in earlier}
        new = [data for data in dict.fromkeys(job.spec.data for job in jobs) if data not in known]
        warnings = [w for data in new for w in baselines.remember(self.plan.store, data)]
        for warning in () if earlier else dict.fromkeys(warnings):
            if not (
                self.kind == SweepKind.TUNE
                and jobs[0].spec.data.folds > 1
                and isinstance(warning, SmallValidation)
            ):
                self.crew.tell(f"Warning: {warning}")
        return self.plan, jobs

    def _open(self, plan: Plan) -> Plan:
        deadline = (
            math.inf if plan.sweep.kind == SweepKind.GRID else self.began + plan.options.budget
        )
        self.crew = _crew(plan, self.held, self.quiet, deadline)
        for file in outdated(*MLP_CODE):
            self.crew.tell(f"Warning: the edit to {file} counts only once Python is started again.")
        self.held.enter_context(plan.store.locked(f"sweep-{plan.sweep.id}"))  # against `rm`
        if self.kind == SweepKind.TUNE and not plan.options.force:
            # Its course depends on the clock, so repeating it would give another answer.
            for old in (s for s in plan.store.sweeps() if s.id == plan.sweep.id and not s.stopped):
                if all(map(plan.store.intact, old.runs)):
                    self.plan = saved(replace(plan, sweep=replace(old, started=plan.sweep.started)))
                    raise FinishedBefore
        return saved(plan)

    def print_answer(self) -> None:
        self.crew.runner.close()
        if self.challenge and not self.quiet:
            show("\n".join(["", *self.challenge.lines]))
        elif self.plan and self.kind != SweepKind.CHALLENGE and not self.quiet:
            print_closing_lines(Study.of(self.plan.store, self.plan.sweep))
        sys.stdout.flush()


class FinishedBefore(Exception):
    """The store holds the whole search."""


@dataclass
class Member:
    """The task function under another launcher, which sends it to each job's process."""

    parts: Parts
    sweep_id: str = ""

    def __call__(self, config: DictConfig) -> float:
        command = Command(SweepKind.GRID, self.parts, quiet=False)
        job, store = command.identify(resolved(config)), Store(command.options.store)
        whole = command.options.model_copy(update={"shard": None})
        plan = Plan(store.sweep(self.sweep_id), whole, store, ())
        if job.id not in plan.sweep.runs:
            raise LmexpError("lmexp, a package or the word list is not as where the sweep began.")
        with ExitStack() as held:
            crew = _crew(plan, held, quiet=False)
            (run,) = train(plan, crew, [job])
            finish(crew)
        return run.val_nll
