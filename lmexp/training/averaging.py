"""Chooses the weights that a run keeps: their moving average, their best so far, or both."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lmexp.models.family import Weights, under, weights_of
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import Engine
from lmexp.training.schedules import spread

LOOKS = 100  # how often a run's weights are looked at
FEWEST_LOOKS = 4
RECENCY = 8  # step t counts as t ** RECENCY, so the average lags by about a tenth of the steps


def _look_steps(spec: RunSpec, affordable: int) -> list[int]:
    """Return the steps after which the weights are averaged, or scored for early stopping."""
    if not spec.early_stop:
        return spread(spec.steps, LOOKS) if spec.average else []
    # On a short list, the best weights may come in the first few steps.
    early_steps = np.geomspace(1, spec.steps, LOOKS // 2).astype(int).tolist()
    steps = sorted({*spread(spec.steps, LOOKS), *early_steps})
    if affordable < len(steps):  # each look scores all the held-out tokens
        return spread(spec.steps, max(affordable, FEWEST_LOOKS))
    return steps


class WeightSelector:
    """Implements `average` and `early_stop`. It works on copies, so it serves every engine."""

    def __init__(self, spec: RunSpec, engine: Engine, affordable_looks: int) -> None:
        self.spec = spec
        self.engine = engine
        self.look_steps = _look_steps(spec, affordable_looks)
        self.average: Weights = {}
        self.averaged_until = 0  # the last step that is in the average
        self.best: Weights = {}
        self.best_step = 0
        self.best_nll = math.inf

    def state(self) -> Weights:
        """Return all that `load` needs to go on from here."""
        tensors = {f"average/{name}": value for name, value in self.average.items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        tensors["notes"] = np.array([self.averaged_until, self.best_step, self.best_nll], float)
        return tensors

    def load(self, state: Weights) -> None:
        self.average = under(state, "average/")
        self.best = under(state, "best/")
        averaged_until, best_step, self.best_nll = state["notes"].tolist()
        self.averaged_until = int(averaged_until)
        self.best_step = int(best_step)

    def look(self, step: int) -> None:
        """Take the engine's weights into the average, and keep them if they are the best yet."""
        weights = weights_of(self.engine.state())
        if self.spec.average:
            self._add_to_average(weights, step)
            weights = self.average
        if self.spec.early_stop:
            with self.averaged():
                nll = self.engine.mean_nll("stop")
            if nll < self.best_nll:
                self.best = weights
                self.best_step = step
                self.best_nll = nll

    def _add_to_average(self, weights: Weights, step: int) -> None:
        share = 1 - (self.averaged_until / step) ** (RECENCY + 1)
        average = {}
        for name, new in weights.items():
            if np.issubdtype(new.dtype, np.floating):
                old = self.average.get(name, new)
                average[name] = np.asarray(old + share * (new - old), new.dtype)
            else:  # such as batch norm's count of its batches
                average[name] = new
        self.average = average
        self.averaged_until = step

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the average into the engine for the time of the block, if there is an average."""
        if not self.average:
            yield
            return
        current = weights_of(self.engine.state())
        self.engine.load(self.average)
        yield
        self.engine.load(current)

    def finish(self) -> None:
        """Leave the chosen weights in the engine."""
        chosen = self.best or self.average
        if chosen:
            self.engine.load(chosen)
