"""lr=auto: the range test's rate, corrected by short real trainings.

The range test sees only a model's first steps, and so picks too low a rate for the larger ones.
"""

import math
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from lmexp.training.costs import TRIAL_RUNS
from lmexp.training.dispatch import Setup
from lmexp.training.schedules import lr_share

TRIALS = 4


def refine(setup: Setup, rate: float) -> Generator[int, None, float]:
    """Walk downhill in factors of two from `rate`. Yields the steps taken since it last did."""
    steps = setup.specs[0].steps * TRIAL_RUNS // TRIALS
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
    engine, (spec,) = setup.start(), setup.specs
    for start in range(0, spec.steps, engine.chunk):
        steps = np.arange(start, min(start + engine.chunk, spec.steps))
        losses = engine.advance(start, rate * lr_share(spec, steps)[None])
        yield len(steps)
        if not np.isfinite(losses).all():
            return math.inf
    with np.errstate(all="ignore"):
        (nll,) = engine.mean_nll("stop")
    return float(nll) if math.isfinite(nll) else math.inf
