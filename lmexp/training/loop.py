"""The training loop around any engine: the schedule, the history and the final figures."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmexp.data.dataset import WITNESSES, Array, Dataset, Split
from lmexp.models.family import Weights, under, weights_of
from lmexp.settings.spec import RunSpec
from lmexp.training.dispatch import Setup
from lmexp.training.engine import Engine, Measure, Numbers, Result, Row, finite, summarise
from lmexp.training.schedules import lr_share, spread

DIVERGED_ABOVE_UNIFORM = 1.0  # nats; a model this much worse than guessing has blown up
LOOKS = 100
RECENCY = 8  # step t counts as t ** RECENCY, so the average lags by about a tenth of the steps


class Keeper:
    """It works on copies of a run's weights, so every engine has it alike."""

    def __init__(self, spec: RunSpec, engine: Engine, saved: Weights, most: int) -> None:
        self.spec, self.engine = spec, engine
        self.average, self.best = under(saved, "average/"), under(saved, "best/")
        notes: list[float] = saved["notes"].tolist() if saved else [0, 0, math.inf]
        self.looked, self.best_step, self.best_nll = notes
        looks = set(spread(spec.steps, LOOKS) if spec.average or spec.early_stop else ())
        if spec.early_stop:  # on a short list, the best may come in the first few steps
            looks |= set(np.geomspace(1, spec.steps, LOOKS // 2).astype(int).tolist())
        if spec.early_stop and most < len(looks):  # each look scores the held-out tokens
            looks = set(spread(spec.steps, max(most, 4)))
        self.looks = sorted(looks)

    def state(self) -> Weights:
        tensors = {f"average/{name}": value for name, value in self.average.items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        return tensors | {"notes": np.array([self.looked, self.best_step, self.best_nll], float)}

    def look(self, step: int) -> None:
        weights = weights_of(self.engine.state())
        if self.spec.average:
            share = 1 - (float(self.looked) / step) ** (RECENCY + 1)
            for name, new in weights.items():
                old = self.average.get(name, new)
                if new.dtype.kind == "f":  # a module may also count its batches
                    weights[name] = np.asarray(old + share * (new - old), new.dtype)
            self.average, self.looked = weights, step
        if self.spec.early_stop:
            with self.averaged():
                nll = self.engine.mean_nll("stop")
            if nll < self.best_nll:
                self.best, self.best_step, self.best_nll = weights, step, nll

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The engine holds the average meanwhile, if there is one."""
        if not self.average:
            yield
            return
        own = weights_of(self.engine.state())
        self.engine.load(self.average)
        yield
        self.engine.load(own)

    def finish(self) -> None:
        if kept := self.best or self.average:
            self.engine.load(kept)


LOSS_POINTS = 100
LOOKS_A_PASS = 30  # over a text, for early stopping


@dataclass
class Checkpoint:
    step: int
    state: Weights
    kept: Weights  # the Keeper's
    history: list[Row]
    pending: Numbers  # those of the steps since the history's last point


def _affordable(spec: RunSpec, data: Dataset) -> tuple[int, int]:
    """The most evaluations and early-stopping looks. On a long text they could cost more than the
    training does."""
    if not data.is_text:
        return spec.evals, spec.steps
    trained = spec.steps * spec.batch_size
    evals = max(1, trained // (data.size("val") + data.size("seen")))
    return min(spec.evals, evals), LOOKS_A_PASS * trained // data.size("train")


class Training:
    """One run, on one fold."""

    def __init__(self, setup: Setup, resume: Checkpoint | None = None) -> None:
        self.spec, self.data = setup.spec, setup.data
        self.seen: Split = "seen" if self.data.is_text else "train"  # for the train NLL
        if self.spec.early_stop:
            setup = replace(setup, data=self.data.holding_out)
        saved = resume or Checkpoint(0, {}, {}, [], {})
        self.engine = setup.start(saved.state)
        self.step, self.history, self.pending = saved.step, saved.history, saved.pending
        self._final: Array | None = None

        evals, looks = _affordable(self.spec, self.data)
        self.keeper = Keeper(self.spec, self.engine, saved.kept, looks)
        self.evals = spread(self.spec.steps, evals)
        self.points = sorted({*self.evals, *spread(self.spec.steps, LOSS_POINTS)})
        # The step before an evaluation is taken alone, so that what it changes can be measured.
        self.pauses = sorted({*self.evals, *(step - 1 for step in self.evals), *self.keeper.looks})

    @property
    def blown_up(self) -> bool:
        return bool(self.history) and self.history[-1]["batch_loss"] is None

    @property
    def done(self) -> bool:
        return self.step == self.spec.steps or self.blown_up

    def _scores(self) -> dict[str, float]:
        if self.step < self.spec.steps:
            val = self.engine.mean_nll("val")
        else:  # the result needs each example's
            self._final = self.engine.example_nll("val")
            val = self.data.mean(self._final, "val")
        return {"train_nll": self.engine.mean_nll(self.seen), "val_nll": val}

    def note(self, rates: Array, numbers: Numbers, measure: Measure) -> None:
        """Take in the steps that the engine has just taken."""
        start, self.step, measured = self.step, self.step + len(rates), measure()
        if self.blown_up:  # in a stack, whose other runs go on
            return
        if self.step in self.keeper.looks:
            self.keeper.look(self.step)
        if self.step in self.evals:
            with self.keeper.averaged():
                measured = self._scores() | measured
        pending = {k: np.append(self.pending.get(k, own[:0]), own) for k, own in numbers.items()}
        for point in (p for p in self.points if start < p <= self.step and not self.blown_up):
            ends = {name: len(own) - (self.step - point) for name, own in pending.items()}
            row = {name: own[: ends[name]].mean() for name, own in pending.items()}
            row |= {"lr": rates[point - start - 1]} | (measured if point == self.step else {})
            self.history.append({"step": point} | {k: finite(value) for k, value in row.items()})
            pending = {name: own[ends[name] :] for name, own in pending.items()}
        self.pending = pending

    def checkpoint(self) -> Checkpoint:
        state, kept = self.engine.state(), self.keeper.state()
        return Checkpoint(self.step, state, kept, self.history, self.pending)

    @np.errstate(all="ignore")
    def result(self) -> Result:
        self.keeper.finish()
        train_nll, val_nll = self.history[-1].get("train_nll"), self.history[-1].get("val_nll")
        ceiling = math.log(self.data.vocab) + DIVERGED_ABOVE_UNIFORM
        diverged = train_nll is None or val_nll is None or train_nll > ceiling
        if self.keeper.best:
            train_nll, val_nll = map(finite, self._scores().values())
        metrics = summarise(self.history, train_nll, val_nll)
        metrics.kept_step = int(self.keeper.best_step) or None
        nll = self.engine.example_nll("val") if self._final is None else self._final
        weights = weights_of(self.engine.state())
        by_word = self.data.by_word(nll).astype(np.float32)
        return Result(self.history, metrics, diverged, weights, by_word, nll[:WITNESSES])


@np.errstate(all="ignore")
def advance(runs: Sequence[Training], stack: Any = None) -> None:
    """Train a lone run or a stack for one chunk, which ends at the next pause at the latest."""
    first, start = runs[0], runs[0].step
    stop = min(next(p for p in first.pauses if p > start), start + (stack or first.engine).chunk)
    measures = [run.engine.watch() if stop in run.evals else dict for run in runs]
    rates = np.outer([run.spec.lr for run in runs], lr_share(first.spec, np.arange(start, stop)))
    numbers = stack.advance(start, rates) if stack else [first.engine.advance(start, rates[0])]
    for run, own_rates, own, measure in zip(runs, rates, numbers, measures, strict=True):
        run.note(own_rates, own, measure)
