"""Train a task's runs from their last checkpoint: the finder if need be, then each fold."""

import time
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution import checkpoints
from lmexp.execution.cores import Borrower
from lmexp.execution.events import Emit, Orders, Progress
from lmexp.execution.planning import Task
from lmexp.inference import sampling
from lmexp.models import families
from lmexp.settings.options import Options
from lmexp.store.folder import WEIGHTS, Store
from lmexp.training import costs, finder, refinement
from lmexp.training.dispatch import Setup
from lmexp.training.loop import Checkpoint, Training
from lmexp.training.results import Result, pooled

SAMPLES = 20
T = TypeVar("T")


class Stopped(Exception):
    """The sweep was interrupted, or its time is up."""


class NoRate(Exception):
    """The finder has an explanation where a rate was needed."""


class Computation:
    def __init__(
        self, task: Task, store: Store, options: Options, emit: Emit, orders: Orders
    ) -> None:
        self.task, self.store, self.options = task, store, options
        self.samples: dict[str, list[str]] = {}
        self.emit, self.orders = emit, orders
        self.first, self.engine = task.jobs[0], f"{task.engine} {task.device}"
        self.total, self.taken = costs.total_steps(self.first.spec), 0

        saved = [s for job in task.jobs if (s := checkpoints.load(store, job.id, self.engine))]
        places = {(len(s.folds), s.folds[-1].step) for s in saved}
        if len(saved) < len(task.jobs) or len(places) > 1:
            saved = []  # a stack goes on only as a whole
        # [fold][run]
        self.folds: list[list[Checkpoint]] = [
            *map(list, zip(*(s.folds for s in saved), strict=True))
        ]
        self.rate = saved[0].rate if saved else None
        self.resumed_at = sum(fold[0].step for fold in self.folds)
        self.last_saved = time.monotonic()
        self.began = self.last_saved - (saved[0].seconds if saved else 0)

    def results(self) -> list[Result]:
        spec, setup = self.first.spec, self._setup()
        if spec.task == "lr_find":
            return [self._follow(finder.find(setup))]
        if spec.lr == "auto":
            self.rate = self.rate or self._find_rate(setup)
            setup = setup.but(lr=self.rate)
        folds = [self._train(replace(setup, data=d), i) for i, d in enumerate(setup.data.folds)]
        sizes = [fold.mass("val") for fold in setup.data.folds]
        results = [pooled(parts, sizes) for parts in zip(*folds, strict=True)]
        results[0].metrics.suggested_lr = self.rate
        return results

    def _setup(self) -> Setup:
        spec, data, initial = self.first.spec, load(self.first.spec.data), None
        if data.id != self.first.data:  # a worker process reads the file for itself
            raise LmexpError(f"{spec.data.path} changed during the sweep. Run the command again.")
        if spec.init_from:
            initial = self.store.tensors(self.store.find(spec.init_from), WEIGHTS)
        specs = [job.spec for job in self.task.jobs]
        return Setup(self.task.engine, specs, data, self.task.device, initial)

    def _follow(self, work: Generator[int, None, T]) -> T:
        """Run it to its end, with progress for the steps that it yields."""
        while not self.orders.stopped():
            try:
                self.taken += next(work)
            except StopIteration as end:
                return end.value
            self.emit(Progress(self.first.id, self.taken / self.total))
        raise Stopped

    def _find_rate(self, setup: Setup) -> float:
        found = self._follow(finder.find(setup)).metrics
        if found.suggested_lr is None:
            raise NoRate(f"lr=auto found no rate. {found.note}")
        return self._follow(refinement.refine(setup, found.suggested_lr))

    def _train(self, setup: Setup, fold: int) -> list[Result]:
        spec, sent = self.first.spec, 0
        before = costs.finder_steps(spec) + fold * spec.steps
        training = Training(setup, self.folds[fold] if fold < len(self.folds) else ())
        flops = families.profile(spec, setup.data.vocab).step_flops
        cores = Borrower(self.orders.share, costs.most_threads(flops, setup.engine))
        while not training.done:
            training.engine.threads = cores.threads()
            training.advance()
            progress = Progress(self.first.id, (before + training.step) / self.total)
            if spec.data.folds == 1:  # otherwise the history is pooled at the end
                for job, history in zip(self.task.jobs, training.histories, strict=True):
                    progress.rows[job.id] = history[sent:]
                sent = max(map(len, training.histories))
            self.emit(progress)
            stopping = self.orders.stopped()
            if stopping or time.monotonic() - self.last_saved > self.options.checkpoint_seconds:
                self._save([*self.folds[:fold], training.checkpoints()])
            if stopping:
                raise Stopped
        if len(self.folds) <= fold + 1 < spec.data.folds:
            self.folds[fold : fold + 1] = [training.checkpoints()]
        results = training.results()
        for run, (job, result) in enumerate(zip(self.task.jobs, results, strict=True)):
            if self.options.wandb.wanted and not fold and not result.diverged:
                model, rng = partial(training.engine.next_log_probs, run), np.random.default_rng(0)
                self.samples[job.id] = sampling.sample(model, setup.data.vocabulary, SAMPLES, rng)
        return results

    def _save(self, folds: list[list[Checkpoint]]) -> None:
        self.last_saved = time.monotonic()
        for job, own in zip(self.task.jobs, zip(*folds, strict=True), strict=True):
            saved = checkpoints.Saved([*own], self.engine, self.last_saved - self.began, self.rate)
            checkpoints.save(self.store, job.id, saved)
