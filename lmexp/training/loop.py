"""The loops around any engine: a run with its history, and the finder's short ones."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import linear_regression
from typing import Any

import numpy as np

from lmexp.data.dataset import WITNESSES, Array, Dataset, Split
from lmexp.models.family import Weights, under, weights_of
from lmexp.settings.spec import RunSpec
from lmexp.store.records import Metrics, Row
from lmexp.training.dispatch import TRIAL_RUNS, Setup
from lmexp.training.engine import Engine, Measure, Numbers, Result, finite, lr_share

DIVERGED_ABOVE_UNIFORM = 1.0  # nats; a model this much worse than guessing has blown up
LOOKS = 100
RECENCY = 8  # step t counts as t ** RECENCY, so the average lags by about a tenth of the steps


def spread(steps: int, points: int) -> list[int]:
    """Evenly spaced steps, of which the last is the run's last."""
    return sorted({-(-steps * i // points) for i in range(1, points + 1)})


def summarise(history: list[Row], train_nll: float | None, val_nll: float | None) -> Metrics:
    metrics = Metrics(train_nll, val_nll)
    curve = {int(r["step"] or 0): nll for r in history if (nll := r.get("val_nll")) is not None}
    if curve:
        metrics.best_step = min(curve, key=curve.__getitem__)
        metrics.best_val_nll = curve[metrics.best_step]
    late = [step for step in curve if step >= 0.6 * max(curve)]
    if len(late) > 1:
        line = linear_regression([math.log2(step) for step in late], [curve[s] for s in late])
        metrics.late_gain = -line.slope
    return metrics


def pooled(folds: Sequence[Result], sizes: Sequence[float]) -> Result:
    """Every fold's validation words, and the first one's weights. `sizes` counts their tokens."""
    first = folds[0]
    if len(folds) == 1:
        return first
    if broken := next((fold for fold in folds if fold.diverged), None):
        return Result(broken.history, broken.metrics, diverged=True)

    def mean(values: Sequence[float | None]) -> float | None:
        return finite(np.average(np.array(values, float), weights=sizes))

    history = [
        {name: mean([row.get(name) for row in rows]) for name in rows[0]}
        | {"step": rows[0]["step"], "lr": rows[0]["lr"]}
        for rows in zip(*(fold.history for fold in folds), strict=True)
    ]
    train_nll = mean([fold.metrics.train_nll for fold in folds])
    metrics = summarise(history, train_nll, mean([fold.metrics.val_nll for fold in folds]))
    metrics.kept_step = first.metrics.kept_step
    word_nll = np.concatenate([fold.word_nll for fold in folds if fold.word_nll is not None])
    return Result(history, metrics, weights=first.weights, word_nll=word_nll, opening=first.opening)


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


def blown_up(history: list[Row]) -> bool:
    return bool(history) and history[-1]["batch_loss"] is None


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
    def done(self) -> bool:
        return self.step == self.spec.steps or blown_up(self.history)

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
        if self.step in self.keeper.looks:
            self.keeper.look(self.step)
        if self.step in self.evals:
            with self.keeper.averaged():
                measured = self._scores() | measured
        pending = {k: np.append(self.pending.get(k, own[:0]), own) for k, own in numbers.items()}
        for point in (p for p in self.points if start < p <= self.step):
            ends = {name: len(own) - (self.step - point) for name, own in pending.items()}
            row = {name: own[: ends[name]].mean() for name, own in pending.items()}
            row |= {"lr": rates[point - start - 1]} | (measured if point == self.step else {})
            self.history.append({"step": point} | {k: finite(value) for k, value in row.items()})
            pending = {name: own[ends[name] :] for name, own in pending.items()}
            if blown_up(self.history):
                break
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


POINTS = 50
PROBE_EXAMPLES = 2048  # scored at every point, so that the luck of a batch is not in the curve
MIN_STEPS = 100
FLAT = 0.05  # nats
WINDOW = 5


def find(setup: Setup) -> Generator[int, None, Result]:
    """Yields the number of steps taken since it last did."""
    spec = setup.spec
    steps = spec.finder.steps
    rates = np.geomspace(spec.finder.start, spec.finder.stop, steps)
    points = np.array(spread(steps, POINTS))
    traces = []
    for repeat in range(spec.finder.repeats):
        traces.append(_trace(setup.but(seed=spec.seed + (repeat << 32)), rates, points))
        yield steps
    # Order statistics: one repeat that blows up moves none of them far.
    low, high = (np.quantile(traces, q, axis=0, method="nearest") for q in (0.25, 0.75))
    loss = np.median(traces, axis=0)
    reached = int(np.isfinite(loss).sum())
    history: list[Row] = [
        {"step": int(point), "lr": float(rates[point - 1])}
        | {"loss": finite(loss[i]), "loss_low": finite(low[i]), "loss_high": finite(high[i])}
        for i, point in enumerate(points[: reached + 1])
    ]
    rate, note = suggest(rates[points - 1], loss, steps)
    return Result(history, Metrics(suggested_lr=rate, note=note))


@np.errstate(all="ignore")
def _trace(setup: Setup, rates: Array, points: Array) -> Array:
    """The probe's NLL at each point; infinite from where the run diverges."""
    engine = setup.start()
    trace, step = np.full(len(points), np.inf), 0
    for i, point in enumerate(points.tolist()):
        engine.advance(step, rates[step:point])
        loss = engine.probe_nll(PROBE_EXAMPLES)
        if not loss < math.log(setup.data.vocab) + DIVERGED_ABOVE_UNIFORM:
            break
        trace[i], step = loss, point
    return trace


def suggest(rates: Array, loss: Array, steps: int) -> tuple[float | None, str | None]:
    """The rate at the smoothed curve's minimum, or why there is none to trust."""
    if steps < MIN_STEPS:
        return None, f"The curve is too short to read. Set finder.steps to {MIN_STEPS} or more."
    smooth = np.convolve(np.pad(loss, WINDOW // 2, "edge"), np.ones(WINDOW) / WINDOW, "valid")
    best = int(smooth.argmin())
    if best < WINDOW and not smooth[-1] < smooth[best] + FLAT:
        return None, "The loss rises from the first rates on. Lower finder.start."
    if smooth[0] - smooth[best] < FLAT:
        return None, (
            f"The curve is flat: the loss falls by under {FLAT} nats. "
            "Raise finder.stop or finder.steps."
        )
    if best >= len(loss) - 2:
        return None, f"The loss is still falling at lr={rates[-1]:.2g}. Raise finder.stop."
    return float(f"{rates[best]:.2g}"), None


TRIALS = 4


def refine(setup: Setup, rate: float) -> Generator[int, None, float]:
    """Walk downhill in factors of two from `rate`. Yields the steps taken since it last did."""
    steps = setup.spec.steps * TRIAL_RUNS // TRIALS
    if not steps:
        return rate
    # The validation words must not choose the rate that they then score.
    short = replace(setup, data=setup.data.holding_out).but(steps=steps)
    scores: dict[int, float] = {}  # by the power of two
    power = 0
    while len(scores) < TRIALS:
        scores[power] = yield from _trial(short, rate * 2.0**power)
        best = min(sorted(scores), key=scores.__getitem__)
        if not (untried := [near for near in (best + 1, best - 1) if near not in scores]):
            break
        power = untried[0]
    return float(f"{rate * 2 ** _minimum(scores, best):.2g}")


def _minimum(scores: dict[int, float], best: int) -> float:
    """Of the parabola through the best score and its neighbours."""
    below, above = (scores.get(best + side, math.inf) - scores[best] for side in (-1, 1))
    if not 0 < below + above < math.inf:
        return best
    return best + (below - above) / (2 * (below + above))


def _trial(setup: Setup, rate: float) -> Generator[int, None, float]:
    engine, spec = setup.start(), setup.spec
    for start in range(0, spec.steps, engine.chunk):
        steps = np.arange(start, min(start + engine.chunk, spec.steps))
        losses = engine.advance(start, rate * lr_share(spec, steps))["batch_loss"]
        yield len(steps)
        if not np.isfinite(losses).all():
            return math.inf
    with np.errstate(all="ignore"):
        nll = engine.mean_nll("stop")
    return float(nll) if math.isfinite(nll) else math.inf
