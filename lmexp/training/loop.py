"""The training loop around any engine: the schedule, the history and the final figures."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from lmexp.data.dataset import WITNESSES, Array, Dataset, Split
from lmexp.models.family import Weights
from lmexp.settings.spec import RunSpec
from lmexp.training.dispatch import Setup
from lmexp.training.engine import Engine, under, weights_of
from lmexp.training.results import DIVERGED_ABOVE_UNIFORM, Result, Row, finite, summarise
from lmexp.training.schedules import lr_share, spread

LOOKS = 100
RECENCY = 8  # step t counts as t ** RECENCY, so the average lags by about a tenth of the steps


class Keeper:
    """It works on copies of a lone run's weights, so every engine has it alike."""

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
        weights = weights_of(self.engine.states()[0])
        if self.spec.average:
            share = 1 - (float(self.looked) / step) ** (RECENCY + 1)
            for name, new in weights.items():
                old = self.average.get(name, new)
                if new.dtype.kind == "f":  # a module may also count its batches
                    weights[name] = np.asarray(old + share * (new - old), new.dtype)
            self.average, self.looked = weights, step
        if self.spec.early_stop:
            with self.averaged():
                (nll,) = self.engine.mean_nll("stop")
            if nll < self.best_nll:
                self.best, self.best_step, self.best_nll = weights, step, nll

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The engine holds the average meanwhile, if there is one."""
        if not self.average:
            yield
            return
        own = weights_of(self.engine.states()[0])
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
    losses: Array  # the batch losses since the history's last point


def _affordable(spec: RunSpec, data: Dataset) -> tuple[int, int]:
    """The most evaluations and early-stopping looks. On a long text they could cost more than the
    training does."""
    if not data.is_text:
        return spec.evals, spec.steps
    trained = spec.steps * spec.batch_size
    evals = max(1, trained // (data.size("val") + data.size("seen")))
    return min(spec.evals, evals), LOOKS_A_PASS * trained // data.size("train")


class Training:
    """Runs that advance together: one, or a stack."""

    def __init__(self, setup: Setup, resume: Sequence[Checkpoint] = ()) -> None:
        self.spec, self.data = setup.specs[0], setup.data
        self.seen: Split = "seen" if self.data.is_text else "train"  # for the train NLL
        self.peak_rates = np.array([[spec.lr] for spec in setup.specs])
        if self.spec.early_stop:
            setup = replace(setup, data=self.data.holding_out)
        self.engine = setup.start([saved.state for saved in resume])

        saved = resume or [Checkpoint(0, {}, {}, [], np.zeros(0)) for _ in setup.specs]
        self.step, self.histories = saved[0].step, [run.history for run in saved]
        self.losses = np.array([run.losses for run in saved], np.float32)
        self._final: list[Array] = []

        evals, looks = _affordable(self.spec, self.data)
        self.keeper = Keeper(self.spec, self.engine, saved[0].kept, looks)
        self.evals = spread(self.spec.steps, evals)
        self.points = sorted({*self.evals, *spread(self.spec.steps, LOSS_POINTS)})
        self.pauses = sorted({*self.evals, *self.keeper.looks})

    @property
    def done(self) -> bool:
        return self.step == self.spec.steps or all(map(_blown_up, self.histories))

    def _steps(self, start: int, stop: int) -> Array:
        rates = self.peak_rates * lr_share(self.spec, np.arange(start, stop))
        if stop > start:
            self.losses = np.hstack([self.losses, self.engine.advance(start, rates)])
        return rates

    def _scores(self) -> dict[str, Array]:
        if self.step < self.spec.steps:
            val = self.engine.mean_nll("val")
        else:  # the result needs each example's
            self._final = self.engine.example_nll("val")
            val = np.array([self.data.mean(nll, "val") for nll in self._final])
        return {"train_nll": self.engine.mean_nll(self.seen), "val_nll": val}

    @np.errstate(all="ignore")
    def advance(self) -> None:
        """Train one chunk, which ends at the next evaluation at the latest."""
        start, pause = self.step, next(step for step in self.pauses if step > self.step)
        self.step = stop = min(pause, start + self.engine.chunk)
        measured = {}
        if stop in self.evals:
            rates = self._steps(start, stop - 1)
            measure = self.engine.watch()
            rates = np.hstack([rates, self._steps(stop - 1, stop)])
            measured = measure()
        else:
            rates = self._steps(start, stop)
        if stop in self.keeper.looks:
            self.keeper.look(stop)
        if stop in self.evals:
            with self.keeper.averaged():
                measured = self._scores() | measured
        self._note(start, rates, measured)

    def _note(self, start: int, rates: Array, measured: dict[str, Array]) -> None:
        """Add the history's rows for the steps since `start`."""
        for point in (point for point in self.points if start < point <= self.step):
            later = self.step - point
            since, self.losses = np.hsplit(self.losses, [self.losses.shape[1] - later])
            columns = {"batch_loss": since.mean(1), "lr": rates[:, point - start - 1]}
            if not later:
                columns |= measured
            for run, history in enumerate(self.histories):
                if not _blown_up(history):
                    values = {name: finite(column[run]) for name, column in columns.items()}
                    history.append({"step": point, **values})

    def checkpoints(self) -> list[Checkpoint]:
        parts = zip(self.engine.states(), self.histories, self.losses, strict=True)
        kept = self.keeper.state()
        return [Checkpoint(self.step, state, kept, rows, losses) for state, rows, losses in parts]

    @np.errstate(all="ignore")
    def results(self) -> list[Result]:
        self.keeper.finish()
        kept = self._scores() if self.keeper.best else None
        nlls, results = self._final or self.engine.example_nll("val"), []
        ceiling = math.log(self.data.vocab) + DIVERGED_ABOVE_UNIFORM
        for state, history, nll in zip(self.engine.states(), self.histories, nlls, strict=True):
            train_nll, val_nll = history[-1].get("train_nll"), history[-1].get("val_nll")
            diverged = train_nll is None or val_nll is None or train_nll > ceiling
            if kept:
                train_nll, val_nll = (finite(score[0]) for score in kept.values())
            metrics = summarise(history, train_nll, val_nll)
            metrics.kept_step = int(self.keeper.best_step) or None
            word_nll = self.data.by_word(nll).astype(np.float32)
            results.append(
                Result(history, metrics, diverged, weights_of(state), word_nll, nll[:WITNESSES])
            )
        return results


def _blown_up(history: list[Row]) -> bool:
    return bool(history) and history[-1]["batch_loss"] is None
