"""The learning-rate range test, repeated until its curve can be trusted."""

import math
from collections.abc import Generator

import numpy as np

from lmexp.data.dataset import Array
from lmexp.training.dispatch import Setup
from lmexp.training.results import DIVERGED_ABOVE_UNIFORM, Metrics, Result, Row, finite
from lmexp.training.schedules import spread

POINTS = 50
PROBE_EXAMPLES = 2048  # scored at every point, so that the luck of a batch is not in the curve
MIN_STEPS = 100
FLAT = 0.05  # nats
WINDOW = 5


def find(setup: Setup) -> Generator[int, None, Result]:
    """Yields the number of steps taken since it last did."""
    (spec,) = setup.specs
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
        engine.advance(step, rates[None, step:point])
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
