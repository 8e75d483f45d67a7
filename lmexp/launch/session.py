"""One command from start to end: validate, skip, train, mirror and sum up."""

import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from lmexp.analysis import summary
from lmexp.analysis.study import Study
from lmexp.data.audit import small_validation_warning
from lmexp.data.dataset import load
from lmexp.errors import LmexpError
from lmexp.launch import SWEEP_VARIABLE
from lmexp.launch.progress import Display
from lmexp.runs import datasets, runner
from lmexp.runs.jobs import Job, identify, manifest
from lmexp.runs.planning import plan
from lmexp.runs.records import Sweep
from lmexp.runs.store import Store
from lmexp.runs.worker import Done, Progress, Started
from lmexp.spec import Options, parse
from lmexp.terminal import counted, say, show
from lmexp.tracking.mirror import Mirror, under_agent


@dataclass
class Session:
    jobs: list[Job]
    options: Options
    store: Store
    sweep: Sweep
    mirror: Mirror
    failed: set[str] = field(default_factory=set)

    @classmethod
    def prepare(
        cls,
        configs: Iterable[Mapping[str, Any]],
        swept: Sequence[str],
        command: list[str],
        name: str | None,
    ) -> Self:
        """Validate every job before anything is written."""
        jobs, options = [], None
        for config in configs:
            spec, own = parse(config)
            options = options or own
            if own != options:
                key = next(key for key, value in own if value != getattr(options, key))
                raise LmexpError(f"{key} applies to a whole sweep, so it takes one value.")
            jobs.append(identify(spec))
        assert options is not None
        store = Store(options.store)
        mirror = Mirror(store, options.wandb.mode)
        if parent := os.environ.get(SWEEP_VARIABLE):
            return cls(
                jobs, options.model_copy(update={"shard": None}), store, store.sweep(parent), mirror
            )
        sweep = manifest(jobs, swept, command, name)
        store.save_sweep(sweep)
        for data in dict.fromkeys(job.spec.data for job in jobs):
            datasets.remember(store, data)
            if warning := small_validation_warning(load(data)):
                say(f"Warning: {warning}")
        return cls(jobs, options, store, sweep, mirror)

    @property
    def own(self) -> list[Job]:
        """This shard's jobs, each once."""
        index, count = self.options.slice
        return list({job.id: job for job in self.jobs}.values())[index % count :: count]

    def pending(self) -> list[Job]:
        todo = []
        for job in self.own:
            run = None if self.options.force else self.store.intact(job.id)
            if run is None or run.status == "failed":
                todo.append(job)
            elif under_agent():  # the agent waits for a result, wherever it comes from
                self.mirror.log(run)
        if SWEEP_VARIABLE not in os.environ:
            stored = f"{len(self.own) - len(todo):,} already in the store"
            say(f"Sweep {self.sweep.id}: {counted(len(todo), 'run')} to train, {stored}.")
        return todo

    def train(self) -> None:
        if not (todo := self.pending()):
            return
        workers = (
            self.options.workers if isinstance(self.options.workers, int) else runner.usable_cores()
        )
        tasks, keys = plan(todo, workers), {}
        with Display(tasks, self.sweep) as display:
            for event in runner.execute(tasks, self.sweep, self.options, workers):
                display.update(event)
                match event:
                    case Started(jobs, tracking):
                        for job in jobs:
                            keys[job.id] = tracking[job.id]["id"]
                            self.mirror.send(
                                "open", tracking=tracking[job.id], settings=job.settings
                            )
                    case Progress(rows=rows):
                        for run_id in filter(rows.get, rows):
                            self.mirror.send("rows", key=keys[run_id], rows=rows[run_id])
                    case Done(run, trained):
                        if trained or under_agent():
                            self.mirror.log(run)
                        if run.status == "failed":
                            self.failed.add(run.id)

    def conclude(self) -> dict[str, float]:
        """Print the results, and return each run's validation NLL. Exits if a run failed."""
        study = Study(self.store, self.sweep)
        if SWEEP_VARIABLE in os.environ:
            runs = list(filter(None, (self.store.intact(job.id) for job in self.jobs)))
        else:
            runs = study.runs
            summary.print_results(study)
            summary.print_verdicts(study)
            if any(run.settings["task"] == "lr_find" and run.status == "finished" for run in runs):
                from lmexp.analysis.figures.training import save_finder

                show(f"The curve is in {save_finder(study)}")
            sys.stdout.flush()
        self.mirror.finish()
        if self.failed:
            raise LmexpError(
                f"{counted(len(self.failed), 'run')} failed. The same command tries them again."
            )
        return {run.id: run.metrics["val_nll"] if run.trained else math.inf for run in runs}
