"""Finds a learning rate: a range test, and for lr=auto a few short trainings after it.

Both are generators. They yield the number of steps taken since they last did, so that the caller
can show progress and stop them, and they return their answer.
"""

import math
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array
from lmexp.store.records import Metrics, Row
from lmexp.training.result import Result, divergence_nll, finite
from lmexp.training.schedules import lr_share, spread
from lmexp.training.setup import Setup

POINTS = 50  # on the range test's curve
PROBE_EXAMPLES = 2048  # scored at every point, so that the luck of a batch is not in the curve
MIN_STEPS = 100
FLAT = 0.05  # nats
WINDOW = 5  # points over which the curve is smoothed
TRIALS = 4  # the most short trainings
TRIAL_RUNS = 2  # the compute that they take together, in whole runs


class Suggestion(NamedTuple):
    rate: float | None = None
    note: str | None = None  # why there is no rate to trust


def find(setup: Setup) -> Generator[int, None, Result]:
    """Run the range test, which raises the rate at every step and watches the loss."""
    finder = setup.spec.finder
    rates = np.geomspace(finder.start, finder.stop, finder.steps)
    points = np.array(spread(finder.steps, POINTS))
    traces = []
    for repeat in range(finder.repeats):
        seed = setup.spec.seed + (repeat << 32)  # far from the seeds that people give their runs
        traces.append(_trace(setup.but(seed=seed), rates, points))
        yield finder.steps

    # These are order statistics, so one repeat that blows up moves none of them far.
    loss = np.median(traces, axis=0)
    low = np.quantile(traces, 0.25, axis=0, method="nearest")
    high = np.quantile(traces, 0.75, axis=0, method="nearest")
    finite_points = int(np.isfinite(loss).sum())
    history: list[Row] = []
    for i, point in enumerate(points[: finite_points + 1]):  # up to the first that diverged
        history.append(
            {
                "step": int(point),
                "lr": float(rates[point - 1]),
                "loss": finite(loss[i]),
                "loss_low": finite(low[i]),
                "loss_high": finite(high[i]),
            }
        )
    suggestion = suggest(rates[points - 1], loss, finder.steps)
    return Result(history, Metrics(suggested_lr=suggestion.rate, note=suggestion.note))


@np.errstate(all="ignore")
def _trace(setup: Setup, rates: Array, points: Array) -> Array:
    """Return the probe's NLL at each point. It is infinite from where the run diverges."""
    engine = setup.start()
    trace = np.full(len(points), np.inf)
    step = 0
    for i, point in enumerate(points.tolist()):
        engine.advance(step, rates[step:point])
        loss = engine.probe_nll(PROBE_EXAMPLES)
        if math.isnan(loss) or loss >= divergence_nll(setup.data.vocab):
            break
        trace[i] = loss
        step = point
    return trace


def suggest(rates: Array, loss: Array, steps: int) -> Suggestion:
    """Return the rate at the smoothed curve's minimum, or say why there is none to trust."""
    if steps < MIN_STEPS:
        return Suggestion(
            note=f"The curve is too short to read. Set finder.steps to {MIN_STEPS} or more."
        )
    padded = np.pad(loss, WINDOW // 2, "edge")
    smooth = np.convolve(padded, np.ones(WINDOW) / WINDOW, "valid")
    best = int(smooth.argmin())
    if best < WINDOW and smooth[-1] >= smooth[best] + FLAT:
        return Suggestion(note="The loss rises from the first rates on. Lower finder.start.")
    if smooth[0] - smooth[best] < FLAT:
        return Suggestion(
            note=f"The curve is flat: the loss falls by under {FLAT} nats. "
            "Raise finder.stop or finder.steps."
        )
    if best >= len(loss) - 2:
        return Suggestion(
            note=f"The loss is still falling at lr={rates[-1]:.2g}. Raise finder.stop."
        )
    return Suggestion(rate=_two_digits(rates[best]))


def refine(setup: Setup, rate: float) -> Generator[int, None, float]:
    """Walk downhill from `rate` in factors of two, with a short training at each rate."""
    steps = setup.spec.steps * TRIAL_RUNS // TRIALS
    if not steps:
        return rate
    # The validation words must not choose the rate that they then score.
    short = replace(setup, data=setup.data.holding_out).but(steps=steps)
    scores: dict[int, float] = {}  # by the power of two that multiplies the rate
    power = 0
    while len(scores) < TRIALS:
        scores[power] = yield from _trial(short, rate * 2.0**power)
        best = min(sorted(scores), key=lambda tried: scores[tried])
        untried = [neighbour for neighbour in (best + 1, best - 1) if neighbour not in scores]
        if not untried:
            break
        power = untried[0]
    return _two_digits(rate * 2 ** _parabola_minimum(scores, best))


def _parabola_minimum(scores: dict[int, float], best: int) -> float:
    """Return the power at the bottom of the parabola through the best score and its neighbours."""
    below = scores.get(best - 1, math.inf) - scores[best]
    above = scores.get(best + 1, math.inf) - scores[best]
    if not 0 < below + above < math.inf:
        return best
    return best + (below - above) / (2 * (below + above))


def _trial(setup: Setup, rate: float) -> Generator[int, None, float]:
    """Train at this rate, and return the NLL of the held-out training words."""
    spec = setup.spec
    engine = setup.start()
    start = 0
    while start < spec.steps:
        steps = np.arange(start, min(start + engine.chunk, spec.steps))
        logs = engine.advance(start, rate * lr_share(spec, steps))
        start += len(steps)
        yield len(steps)
        if not np.isfinite(logs["batch_loss"]).all():
            return math.inf
    with np.errstate(all="ignore"):
        nll = engine.mean_nll("stop")
    return float(nll) if math.isfinite(nll) else math.inf


def _two_digits(rate: float) -> float:
    return float(f"{rate:.2g}")
