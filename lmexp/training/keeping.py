"""The weights that a run keeps when they are not its last: an average, or its best."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lmexp.models.family import Weights
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import Engine, under, weights_of
from lmexp.training.schedules import spread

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
