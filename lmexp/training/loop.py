"""The training loop around any engine: the schedule, the history and the final figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmexp.data.dataset import WITNESSES, Array, Split
from lmexp.models.family import Weights
from lmexp.training.dispatch import Setup
from lmexp.training.engine import weights_of
from lmexp.training.keeping import Keeper
from lmexp.training.results import DIVERGED_ABOVE_UNIFORM, Result, Row, finite, summarise
from lmexp.training.schedules import lr_share, spread

LOSS_POINTS = 100
SEEN_TOKENS = 50_000  # of a text, for its train NLL


@dataclass
class Checkpoint:
    step: int
    state: Weights
    kept: Weights  # the Keeper's
    history: list[Row]
    losses: Array  # the batch losses since the history's last point


class Training:
    """Runs that advance together: one, or a stack."""

    def __init__(self, setup: Setup, resume: Sequence[Checkpoint] = ()) -> None:
        specs, self.spec, self.data = setup.specs, setup.specs[0], setup.data
        if self.spec.early_stop:
            setup = replace(setup, data=setup.data.holding_out)
        self.seen: Split = "train"
        evals = self.spec.evals
        if self.data.is_text:  # on a long one, exact figures would cost more than the training
            seen = slice(0, min(setup.data.size("train"), SEEN_TOKENS))
            setup = replace(
                setup, data=replace(setup.data, spans=setup.data.spans | {"seen": seen})
            )
            affordable = (
                self.spec.steps * self.spec.batch_size // (self.data.size("val") + seen.stop)
            )
            self.seen, evals = "seen", min(evals, max(1, affordable))
        self.engine = setup.start([saved.state for saved in resume])
        looks = (
            30 * self.spec.steps * self.spec.batch_size // self.data.size("train")
            if self.data.is_text
            else self.spec.steps
        )
        self.keeper = Keeper(self.spec, self.engine, resume[0].kept if resume else {}, looks)
        self._final: list[Array] = []
        self.step = resume[0].step if resume else 0
        self.histories = [saved.history for saved in resume] or [[] for _ in specs]
        self.losses = np.array([s.losses for s in resume], np.float32).reshape(len(specs), -1)
        self.peak_rates = np.array([[spec.lr] for spec in specs])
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
