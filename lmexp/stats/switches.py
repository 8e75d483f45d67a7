"""What a true-or-false setting is worth."""

from typing import NamedTuple

import numpy as np

from lmexp.stats.candidates import grouped_without
from lmexp.stats.estimator import Estimate
from lmexp.stats.metric import Gain
from lmexp.stats.ranking import Ranking


class Worth(NamedTuple):
    gain: Gain
    leads: list[float]  # in each pair of configurations that differ in the switch alone


def switch_worth(ranking: Ranking, key: str) -> Worth | None:
    """What turning it on gains, on average over the other keys."""
    groups = grouped_without((c for c in ranking.contenders if key in c.values), key, "lr")
    pairs = [sorted(pair, key=lambda c: bool(c.values[key])) for pair in groups if len(pair) == 2]
    if len(pairs) < 2:
        gains = [ranking.gain(off, on) for off, on in pairs]
        return Worth(gains[0], [gains[0].value]) if gains else None
    sides = []
    for side in zip(*pairs, strict=True):
        rows = zip(*(candidate.losses.values() for candidate in side), strict=False)
        sides.append(dict(enumerate(np.mean(same_turn, 0) for same_turn in rows)))
    means = Estimate(sides, ranking.evidence.tokens, ranking.band, ranking.estimate.usual)
    return Worth(
        means.gain(0, 1), [ranking.mean_loss[off] - ranking.mean_loss[on] for off, on in pairs]
    )
