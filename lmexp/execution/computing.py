"""Trains a task's runs from their last checkpoint: the finder if need be, then each fold."""

import time
from collections.abc import Generator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution import checkpoints
from lmexp.execution.checkpoints import SavedRun
from lmexp.execution.events import GIVE_WAY, STOP, Emit, Orders, Progress
from lmexp.execution.tasks import Task
from lmexp.inference.sampling import sample
from lmexp.machine import ThreadBudget
from lmexp.parts.blame import PartError
from lmexp.settings.options import Options
from lmexp.store import WEIGHTS, Store
from lmexp.terminal import say_once
from lmexp.training import cost, dispatch, finder
from lmexp.training.engine import CannotStack
from lmexp.training.folds import pooled
from lmexp.training.loop import Checkpoint, Training, advance
from lmexp.training.result import Result, blown_up
from lmexp.training.setup import Setup

SAMPLES = 20  # words that a finished run draws for wandb
T = TypeVar("T")


class Stopped(BaseException):
    """The sweep was interrupted, or its time is up. No model's code may catch this."""


class Computation:
    """The training of one task, which is a lone run or the runs of a stack.

    If a stack gives up, its runs train plainly, and `task` then names the engine that did so.
    """

    def __init__(
        self, task: Task, store: Store, options: Options, emit: Emit, orders: Orders
    ) -> None:
        self.task = task
        self.store = store
        self.options = options
        self.emit = emit
        self.orders = orders
        self.run_ids = [job.id for job in task.jobs]
        self.spec = task.jobs[0].spec  # the others differ only in seed, rate and decay
        self.total_steps = cost.total_steps(self.spec)
        self.finder_steps_taken = 0
        self.samples: dict[str, list[str]] = {}  # by run id

        self.began = time.monotonic()
        self.last_saved = self.began
        self.found_rate: float | None = None
        self.saved_folds: list[list[Checkpoint]] = []  # [fold][run]
        self._resume()
        self.resumed_at = sum(max(run.step for run in fold) for fold in self.saved_folds)

    def _resume(self) -> None:
        """Take up the runs' checkpoints, if they are sure to go on as they would have."""
        saved_runs = self._load_checkpoints()
        if not saved_runs:
            return
        first = saved_runs[0]
        self.task = replace(self.task, engine=first.engine)
        self.found_rate = first.rate
        folds = [[saved.folds[fold] for saved in saved_runs] for fold in range(len(first.folds))]
        if doubt := self._doubt_of(folds):
            say_once(
                f"model={self.spec.model} starts again, since a checkpoint cannot restore its "
                f"run: {doubt}. Keep all that changes in a buffer, or in the optimizer's state."
            )
            return
        self.saved_folds = folds
        self.began -= sum(saved.seconds for saved in saved_runs)

    def _doubt_of(self, folds: list[list[Checkpoint]]) -> str | None:
        """Load each checkpoint, and say how an engine then differs from the one that saved it."""
        if self.task.engine == "fused":  # it runs none of the user's code
            return None
        for setups, fold in zip(self._setups_by_fold(), folds, strict=False):
            for setup, checkpoint in zip(setups, fold, strict=True):
                try:
                    restored = Training(setup, checkpoint).engine
                except PartError as error:
                    return str(error).partition("\n")[0]
                if doubt := checkpoint.snapshot.doubt(restored.snapshot()):
                    return doubt
        return None

    def _load_checkpoints(self) -> list[SavedRun]:
        """Return a checkpoint for every run, or none, since a stack goes on only as a whole."""
        engines = {self.task.engine}
        if self._may_leave_stack():
            engines.add("reference")
        saved_runs = []
        for run_id in self.run_ids:
            saved = checkpoints.load(self.store, run_id)
            if not saved or saved.engine not in engines or saved.device != self.task.device:
                return []
            saved_runs.append(saved)
            engines = {saved.engine}
        fold_counts = {len(saved.folds) for saved in saved_runs}
        latest = [saved.folds[-1] for saved in saved_runs]
        steps = {run.step for run in latest if not blown_up(run.history)}
        if len(fold_counts) > 1 or len(steps) > 1:
            return []
        return saved_runs

    def results(self) -> list[Result]:
        """Train the runs to their end, and return a result for each of the task's jobs."""
        if self.spec.task == "lr_find":
            return [self._run_finder(finder.find(self._setup()))]
        if self.spec.lr == "auto" and not self.found_rate:
            self.found_rate = self._find_rate(self._setup())
        try:
            return self._train_folds()
        except CannotStack as reason:
            if not self._may_leave_stack():
                raise PartError(dispatch.refusal("stacked", str(reason))) from reason
            dispatch.explain_fallback(self.spec, "stacked", str(reason))
        # The stack's steps so far are in doubt, so the runs start again.
        self.task = replace(self.task, engine="reference")
        self.saved_folds = []
        return self._train_folds()

    def _may_leave_stack(self) -> bool:
        return self.task.engine == "stacked" and self.spec.engine == "auto"

    def _train_folds(self) -> list[Result]:
        setups_by_fold = self._setups_by_fold()
        by_fold = [self._train_fold(setups, fold) for fold, setups in enumerate(setups_by_fold)]
        sizes = [setups[0].data.mass("val") for setups in setups_by_fold]
        results = [pooled(folds, sizes) for folds in zip(*by_fold, strict=True)]
        results[0].metrics.suggested_lr = self.found_rate
        return results

    def _setups_by_fold(self) -> list[list[Setup]]:
        """Return the setup of each run on each fold, as [fold][run]."""
        setup = self._setup()
        specs = [job.spec.but(lr=self.found_rate or job.spec.lr) for job in self.task.jobs]
        by_fold = []
        for data in setup.data.folds:
            by_fold.append([replace(setup, spec=spec, data=data) for spec in specs])
        return by_fold

    def _setup(self) -> Setup:
        spec = self.spec
        data = load(spec.data)
        if data.id != self.task.jobs[0].data:  # a worker process reads the file for itself
            raise LmexpError(f"{spec.data.path} changed during the sweep. Run the command again.")
        initial = None
        if spec.init_from:
            initial = self.store.tensors(self.store.find(spec.init_from), WEIGHTS)
        return Setup(self.task.engine, spec, data, self.task.device, initial, self._check_stop)

    def _check_stop(self) -> None:
        if self.orders() == STOP:
            raise Stopped

    def _must_pause(self) -> bool:
        return self.orders() in (GIVE_WAY, STOP)

    def _find_rate(self, setup: Setup) -> float:
        range_test = self._run_finder(finder.find(setup)).metrics
        if range_test.suggested_lr is None:
            raise PartError(f"lr=auto found no rate. {range_test.note}")
        return self._run_finder(finder.refine(setup, range_test.suggested_lr))

    def _run_finder(self, search: Generator[int, None, T]) -> T:
        """Run one of the finder's generators to its end, with progress, and return its answer."""
        while not self._must_pause():
            try:
                self.finder_steps_taken += next(search)
            except StopIteration as end:
                return end.value
            self.emit(Progress(self.run_ids, self.finder_steps_taken / self.total_steps))
        raise Stopped

    def _train_fold(self, setups: list[Setup], fold: int) -> list[Result]:
        if fold < len(self.saved_folds):
            pairs = zip(setups, self.saved_folds[fold], strict=True)
            runs = [Training(setup, checkpoint) for setup, checkpoint in pairs]
        else:
            runs = [Training(setup) for setup in setups]

        self._train_until_done(runs, setups[0], fold)

        more_folds_follow = fold + 1 < self.spec.data.folds
        next_fold_has_begun = fold + 1 < len(self.saved_folds)
        if more_folds_follow and not next_fold_has_begun:
            # The checkpoints of later folds have to hold this one too.
            self.saved_folds = [*self.saved_folds[:fold], [run.checkpoint() for run in runs]]

        results = [run.result() for run in runs]
        if fold == 0 and self.options.wandb.wanted:
            self._draw_samples(runs, results)
        return results

    def _train_until_done(self, runs: list[Training], setup: Setup, fold: int) -> None:
        most_threads = cost.most_threads(self.spec, setup.data.vocab, setup.engine)
        cores = ThreadBudget(self.orders, most_threads)
        stack = None
        stacked_runs: list[Training] = []
        rows_sent = 0
        while unfinished := [run for run in runs if not run.done]:
            if unfinished != stacked_runs:  # a run that has diverged leaves its stack
                stack = setup.stack([run.engine for run in unfinished])
                stacked_runs = unfinished
            threads = cores.threads()
            for run in unfinished:
                run.engine.threads = threads
            advance(unfinished, stack)

            self._report(runs, unfinished[0], fold, rows_sent)
            rows_sent = max(len(run.history) for run in runs)
            if self._must_pause():
                self._save(runs, fold)
                raise Stopped
            if time.monotonic() - self.last_saved > self.options.checkpoint_seconds:
                self._save(runs, fold)

    def _report(self, runs: list[Training], leader: Training, fold: int, rows_sent: int) -> None:
        """Send the progress of `leader`, which has just advanced, and every run's new rows."""
        steps = cost.finder_steps(self.spec) + fold * self.spec.steps + leader.step
        loss = leader.history[-1]["batch_loss"] if leader.history else None
        rows = {}
        if self.spec.data.folds == 1:  # otherwise the history is pooled at the end
            for run_id, run in zip(self.run_ids, runs, strict=True):
                rows[run_id] = run.history[rows_sent:]
        self.emit(Progress(self.run_ids, steps / self.total_steps, loss, rows))

    def _save(self, runs: list[Training], fold: int) -> None:
        self.last_saved = time.monotonic()
        for i, run_id in enumerate(self.run_ids):
            finished_folds = [saved_fold[i] for saved_fold in self.saved_folds[:fold]]
            saved = SavedRun(
                folds=[*finished_folds, runs[i].checkpoint()],
                engine=self.task.engine,
                device=self.task.device,
                seconds=(self.last_saved - self.began) / len(runs),
                rate=self.found_rate,
            )
            checkpoints.save(self.store, run_id, saved)

    def _draw_samples(self, runs: list[Training], results: list[Result]) -> None:
        for run_id, run, result in zip(self.run_ids, runs, results, strict=True):
            if not result.diverged:
                rng = np.random.default_rng(0)
                predict = run.engine.next_log_probs
                self.samples[run_id] = sample(predict, run.data.vocabulary, SAMPLES, rng)
