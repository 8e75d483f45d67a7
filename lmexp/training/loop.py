"""One run on one fold: it takes steps in chunks, evaluates between them, and keeps the history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmexp.data.dataset import WITNESSES, Array, Dataset, Split
from lmexp.models.family import Weights, weights_of
from lmexp.settings.spec import RunSpec
from lmexp.store.records import Row
from lmexp.training.averaging import WeightSelector
from lmexp.training.engine import Measure, StackedEngines, StepLogs
from lmexp.training.result import Result, blown_up, divergence_nll, finite, summarise
from lmexp.training.schedules import lr_share, spread
from lmexp.training.setup import Setup
from lmexp.training.snapshot import Snapshot

LOSS_POINTS = 100  # rows of the history that give the batches' loss
LOOKS_A_PASS = 30  # the most looks for early stopping in one pass over a text


@dataclass
class Checkpoint:
    step: int
    engine_state: Weights
    selector_state: Weights
    history: list[Row]
    pending: StepLogs  # of the steps since the history's last row
    snapshot: Snapshot  # an engine that has loaded this checkpoint must have the same


def _affordable_evals(spec: RunSpec, data: Dataset) -> int:
    """Limit the evaluations of a long text, where they could cost more than the training."""
    if not data.is_text:
        return spec.evals
    trained_tokens = spec.steps * spec.batch_size
    tokens_an_eval = data.size("val") + data.size("seen")
    return min(spec.evals, max(1, trained_tokens // tokens_an_eval))


def _affordable_looks(spec: RunSpec, data: Dataset) -> int:
    """Limit the looks for early stopping in the same way."""
    if not data.is_text:
        return spec.steps
    trained_tokens = spec.steps * spec.batch_size
    return LOOKS_A_PASS * trained_tokens // data.size("train")


class Training:
    """A run in progress. Call `advance` on it until it is `done`, and then take its `result`."""

    def __init__(self, setup: Setup, resume: Checkpoint | None = None) -> None:
        self.spec = setup.spec
        self.data = setup.data
        # A text's train NLL is measured on a sample of it.
        self.train_split: Split = "seen" if self.data.is_text else "train"
        if self.spec.early_stop:
            setup = replace(setup, data=self.data.holding_out)
        self.engine = setup.start(resume.engine_state if resume else None)
        looks = _affordable_looks(self.spec, self.data)
        self.selector = WeightSelector(self.spec, self.engine, looks)

        self.step = 0
        self.history: list[Row] = []
        self.pending: StepLogs = {}
        if resume:
            self.step = resume.step
            self.history = resume.history
            self.pending = resume.pending
            self.selector.load(resume.selector_state)
        self._final_example_nll: Array | None = None

        self.eval_steps = spread(self.spec.steps, _affordable_evals(self.spec, self.data))
        self.row_steps = sorted({*self.eval_steps, *spread(self.spec.steps, LOSS_POINTS)})
        # The step before an evaluation is taken alone, so that what it changes can be measured.
        before_evals = [step - 1 for step in self.eval_steps]
        self.pauses = sorted({*self.eval_steps, *before_evals, *self.selector.look_steps})

    @property
    def done(self) -> bool:
        return self.step == self.spec.steps or blown_up(self.history)

    def next_pause(self) -> int:
        """Return the next step after which the engine has to stop and be looked at."""
        return next(pause for pause in self.pauses if pause > self.step)

    def record(self, rates: Array, logs: StepLogs, measure: Measure | None) -> None:
        """Take in the steps that the engine has just taken at these rates."""
        start = self.step
        self.step += len(rates)
        measured = measure() if measure else {}
        if self.step in self.selector.look_steps:
            self.selector.look(self.step)
        if self.step in self.eval_steps:
            with self.selector.averaged():
                measured = self._scores() | measured

        self._add_pending(logs)
        row_steps = [step for step in self.row_steps if start < step <= self.step]
        for step in row_steps:
            values = self._average_pending(until=step)
            values["lr"] = rates[step - start - 1]
            if step == self.step:
                values |= measured
            row = {name: finite(value) for name, value in values.items()}
            self.history.append({"step": step} | row)
            if blown_up(self.history):
                break

    def _add_pending(self, logs: StepLogs) -> None:
        earlier = self.pending
        self.pending = dict(logs)
        for name in logs.keys() & earlier.keys():
            self.pending[name] = np.append(earlier[name], logs[name])

    def _average_pending(self, until: int) -> dict[str, float]:
        """Remove the pending numbers up to this step, and return their means."""
        later_steps = self.step - until
        means = {}
        for name, values in self.pending.items():
            end = len(values) - later_steps
            means[name] = values[:end].mean()
            self.pending[name] = values[end:]
        return means

    def _scores(self) -> dict[str, float]:
        if self.step < self.spec.steps:
            val_nll = self.engine.mean_nll("val")
        else:  # the result needs the NLL of each example
            self._final_example_nll = self.engine.example_nll("val")
            val_nll = self.data.mean(self._final_example_nll, "val")
        return {"train_nll": self.engine.mean_nll(self.train_split), "val_nll": val_nll}

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            step=self.step,
            engine_state=self.engine.state(),
            selector_state=self.selector.state(),
            history=self.history,
            pending=self.pending,
            snapshot=self.engine.snapshot(),
        )

    @np.errstate(all="ignore")
    def result(self) -> Result:
        self.selector.finish()
        train_nll = self.history[-1].get("train_nll")
        val_nll = self.history[-1].get("val_nll")
        ceiling = divergence_nll(self.data.vocab)
        diverged = train_nll is None or val_nll is None or train_nll > ceiling
        if self.selector.best:  # the history's last row is of other weights
            scores = self._scores()
            train_nll = finite(scores["train_nll"])
            val_nll = finite(scores["val_nll"])
        metrics = summarise(self.history, train_nll, val_nll)
        metrics.kept_step = self.selector.best_step or None

        example_nll = self._final_example_nll
        if example_nll is None:
            example_nll = self.engine.example_nll("val")
        return Result(
            history=self.history,
            metrics=metrics,
            diverged=diverged,
            weights=weights_of(self.engine.state()),
            word_nll=self.data.by_word(example_nll).astype(np.float32),
            opening=example_nll[:WITNESSES],
        )


@np.errstate(all="ignore")
def advance(runs: Sequence[Training], stack: StackedEngines | None = None) -> None:
    """Train the runs for one chunk, up to the next pause: as a stack, or else one by one."""
    first = runs[0]
    start = first.step
    chunk = stack.chunk if stack else max(1, first.engine.chunk // len(runs))
    stop = min(first.next_pause(), start + chunk)
    shares = lr_share(first.spec, np.arange(start, stop))
    rates = np.outer([run.spec.lr for run in runs], shares)  # [runs, steps]

    measures = [run.engine.watch() if stop in run.eval_steps else None for run in runs]
    if stack:
        logs = stack.advance(start, rates)
    else:
        logs = [run.engine.advance(start, rates[i]) for i, run in enumerate(runs)]
    for i, run in enumerate(runs):
        run.record(rates[i], logs[i], measures[i])
