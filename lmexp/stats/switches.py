"""What a setting that is true or false is worth, on average over the other keys."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmexp.stats.candidates import Candidate, grouped_without
from lmexp.stats.estimator import Estimate, Losses
from lmexp.stats.metric import Gain
from lmexp.stats.ranking import Ranking


class Worth(NamedTuple):
    """What turning a switch on gains."""

    gain: Gain
    leads: list[float]  # the gain in each pair of configurations that differ in the switch alone


class _Pair(NamedTuple):
    off: Candidate
    on: Candidate


def switch_worth(ranking: Ranking, key: str) -> Worth | None:
    """Return what turning `key` on gains, or None if no two contenders differ in it alone."""
    pairs = _pairs(ranking, key)
    if not pairs:
        return None
    leads = [ranking.mean_loss[pair.off] - ranking.mean_loss[pair.on] for pair in pairs]
    if len(pairs) == 1:
        return Worth(ranking.gain(pairs[0].off, pairs[0].on), leads)
    off = _averaged([pair.off for pair in pairs])
    on = _averaged([pair.on for pair in pairs])
    estimate = Estimate([off, on], ranking.evidence.tokens, ranking.band, ranking.estimate.usual)
    return Worth(estimate.gain(0, 1), leads)


def _pairs(ranking: Ranking, key: str) -> list[_Pair]:
    having_key = [candidate for candidate in ranking.contenders if key in candidate.values]
    pairs = []
    for group in grouped_without(having_key, key, "lr"):
        if len(group) == 2 and not any(candidate.awaits_rate for candidate in group):
            off, on = sorted(group, key=lambda candidate: bool(candidate.values[key]))
            pairs.append(_Pair(off, on))
    return pairs


def _averaged(candidates: Sequence[Candidate]) -> Losses:
    """Average the candidates' first runs, their second runs, and so on while all have one."""
    runs = [candidate.losses.values() for candidate in candidates]
    turns = zip(*runs, strict=False)
    return {turn: np.mean(rows, axis=0) for turn, rows in enumerate(turns)}
