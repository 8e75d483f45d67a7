"""The learning-rate range test, and the short trainings that correct its rate for lr=auto."""

import math
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from lmexp.data.dataset import Array
from lmexp.training.dispatch import TRIAL_RUNS, Setup
from lmexp.training.engine import Metrics, Result, Row, finite
from lmexp.training.loop import DIVERGED_ABOVE_UNIFORM
from lmexp.training.schedules import lr_share, spread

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
