"""One command from start to end: validate, skip, train, mirror and sum up."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

from lmexp.errors import LmexpError
from lmexp.execution.events import Done, Event
from lmexp.execution.jobs import Job, identify
from lmexp.execution.runner import Runner
from lmexp.launch.manifest import Manifest, kind_of
from lmexp.launch.progress import Display
from lmexp.models.families import Parser
from lmexp.reporting import closing
from lmexp.settings.fields import Config
from lmexp.settings.options import Options
from lmexp.settings.spec import DataSpec
from lmexp.store import datasets
from lmexp.store.folder import Store
from lmexp.store.records import Run, Stage, Sweep
from lmexp.terminal import counted, say, show
from lmexp.tracking.mirror import Mirror, agents_sweep
from lmexp.verdicts.study import Study

Elsewhere = Callable[[list[Job]], None]  # has another launcher train these


class FinishedBefore(Exception):
    """The store holds the whole search."""


class Session:
    """Its options, store and sweep are known from the first job on."""

    options: Options
    store: Store
    sweep: Sweep

    def __init__(
        self, command: list[str], name: str | None = None, tune: bool = False, quiet: bool = False
    ) -> None:
        self.command, self.name, self.tune, self.quiet = command, name, tune, quiet
        self.parse, self.manifest = Parser(), Manifest()
        self.deadline = math.inf  # by time.monotonic(); it waits for a first model
        self.failed: dict[str, str] = {}  # each failed run's error
        self.opened = self._has_model = self._member = False
        self._why, self._held = "", ExitStack()
        self._described: set[DataSpec] = set()
        self._trained: set[str] = set()  # force=true trains a run only once
        self._workers: tuple[Runner, Mirror] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._workers:
            self.runner.close()
            self.mirror.close()
        self._held.close()

    @property
    def runner(self) -> Runner:
        assert self._workers
        return self._workers[0]

    @property
    def mirror(self) -> Mirror:
        assert self._workers
        return self._workers[1]

    def tell(self, text: str) -> None:
        """A notebook gets only the sweep's name and the warnings."""
        if not self.quiet:
            say(text)
        elif text.startswith(("Sweep", "Warning")):
            show(text)

    def identify(self, config: Config) -> Job:
        spec, options = self.parse(config)
        if not self._workers:
            self.options, self.store = options, Store(options.store)
            self._workers = Runner(options), Mirror(self.store, options.wandb.mode)
        if options != self.options:
            key = next(key for key, value in options if value != getattr(self.options, key))
            raise LmexpError(f"{key} applies to a whole sweep, so it takes one value.")
        return identify(spec, self.store)

    def admit(
        self, configs: Iterable[Config], overrides: Sequence[Sequence[str]], stage: Stage = "grid"
    ) -> list[Job]:
        """Add a batch to the sweep. Every job is validated before anything is written."""
        jobs = [self.identify(config) for config in configs]
        if not self.tune:  # whose first batch may not have each model, and which checks its own
            self.parse.refuse_unused()
        self.manifest.add(jobs, overrides, stage)
        if not self.opened:
            self.sweep = self.manifest.start(
                kind_of(jobs, self.options, self.tune),
                self.command,
                self.options.name or self.name,
                self.options.eps,
            )
            self.sweep.stopped = None if self.sweep.kind == "grid" else "It has not finished"
            if self.tune and not self.options.force:
                self._take_up_finished()
            self._held.enter_context(self.store.locked(f"sweep-{self.sweep.id}"))  # against `rm`
        self.save()
        self._describe(jobs)
        return jobs

    def _describe(self, jobs: list[Job]) -> None:
        """Audit each new word list, and repeat its warnings at the sweep's start."""
        new = [
            data for data in dict.fromkeys(j.spec.data for j in jobs) if data not in self._described
        ]
        self._described.update(new)
        warnings = dict.fromkeys(w for data in new for w in datasets.remember(self.store, data))
        for warning in () if self.opened else warnings:
            if not (self.tune and "too small" in warning):  # it cross-validates anyway
                self.tell(f"Warning: {warning}")

    def _take_up_finished(self) -> None:
        """A tuning's course depends on the clock, so repeating it would give another answer."""
        for old in (s for s in self.store.sweeps() if s.id == self.sweep.id and not s.stopped):
            if all(map(self.store.intact, old.runs)):
                self.sweep, self.opened = replace(old, started=self.sweep.started), True
                self.store.save_sweep(self.sweep)
                self.tell(f"Sweep {old.id}: it has finished before. A larger budget searches anew.")
                raise FinishedBefore

    def join(self, sweep_id: str, config: Config) -> list[Job]:
        """Take one job of a sweep that another process has admitted."""
        job = self.identify(config)
        self.sweep, self._member, self.opened = self.store.sweep(sweep_id), True, True
        if job.id not in self.sweep.runs:
            raise LmexpError("The model's source or the word list changed after the sweep began.")
        return [job]

    def save(self) -> None:
        if name := agents_sweep():
            with self.store.locked(f"wandb-{name}", wait=True):  # other agents add theirs too
                self.sweep = self.manifest.as_trials(
                    self.sweep, f"wandb-{name}", self.store.sweeps()
                )
                return self.store.save_sweep(self.sweep)
        self.manifest.fill(self.sweep)
        self.store.save_sweep(self.sweep)

    def run(self, jobs: list[Job], why: str = "", elsewhere: Elsewhere | None = None) -> list[Run]:
        """Train what the store lacks of this shard's jobs, and return the records that it has.
        Raises TimeoutError at the deadline."""
        index, count = (0, 1) if self._member else self.options.slice
        own = list({job.id: job for job in jobs}.values())[index % count :: count]
        found = {}
        for job in own:
            forced = self.options.force and job.id not in self._trained
            run = None if forced else self.store.intact(job.id)
            if run and run.status != "failed":
                found[job.id] = run
                self._has_model |= run.trained
                self.mirror.reused(run, *self.options.wandb.place)
        todo = [job for job in own if job.id not in found]
        if not self.opened:
            stored = f"{len(found):,} already in the store"
            self.tell(f"Sweep {self.sweep.id}: {counted(len(todo), 'run')} to train, {stored}.")
        self.opened = True
        if todo:
            self._check_time()
            if why and why != self._why:
                self.tell(f"{why}: {counted(len(todo), 'run')}.")
            self._why = why
            found |= {run.id: run for run in self._train(todo, elsewhere)}
        for job in todo:
            run = found.get(job.id)
            if not run or run.status == "failed":
                self.failed[job.id] = (run and run.error) or "its job was lost"
            self._has_model |= bool(run and run.trained)
            self._trained.add(job.id)
        return [found[job.id] for job in jobs if job.id in found]

    def _train(self, jobs: list[Job], elsewhere: Elsewhere | None) -> list[Run]:
        if elsewhere:
            before = {job.id: self.store.intact(job.id) for job in jobs}
            elsewhere(jobs)
            return [r for i in before if (r := self.store.intact(i)) and r != before[i]]
        with Display(self.sweep, self.quiet) as display:

            def watch(event: Event) -> None:
                display.update(event)
                self.mirror.update(event)
                if isinstance(event, Done):
                    self._has_model |= event.run.trained
                else:
                    self._check_time()

            return self.runner.run(jobs, self.sweep, watch)

    def _check_time(self) -> None:
        if self._has_model and time.monotonic() > self.deadline:
            raise TimeoutError

    def print_answer(self) -> None:
        self.runner.close()
        if not self.quiet:
            closing.print_all(Study.of(self.store, self.sweep))
            sys.stdout.flush()

    def conclude(self) -> None:
        self.print_answer()
        self.finish()

    def finish(self) -> None:
        """Wait for wandb, and raise if a run failed."""
        if line := self.mirror.finish():
            self.tell(line)
        if self.failed:
            errors = dict.fromkeys(self.failed.values()) if self.quiet else ()
            failed = (
                f"{counted(len(self.failed), 'run')} failed. The same command tries them again."
            )
            raise LmexpError("\n".join([failed, *errors]))
