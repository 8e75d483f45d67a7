"""Differences in validation NLL, with the uncertainty from seeds and from the words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit

from lmexp.data.dataset import Array

ALPHA = 0.05
Losses = Mapping[Any, Array]  # by seed: each distinct validation word's summed NLL


@dataclass(frozen=True)
class Gain:
    value: float
    seeds: float
    seed_variance: float  # of `value`, as are the next two
    word_variance: float
    shared_variance: float  # the part of word_variance that more seeds would not remove
    seed_freedom: float
    word_freedom: float

    def margin(self, alpha: float = ALPHA) -> float:
        """The one-sided margin. Each variance gets its own t factor (Banerjee's bound)."""
        parts = [(self.seed_variance, self.seed_freedom), (self.word_variance, self.word_freedom)]
        return math.sqrt(sum(v * stdtrit(df, 1 - alpha) ** 2 for v, df in parts if v))

    def low(self, alpha: float = ALPHA) -> float:
        return self.value - self.margin(alpha)

    def high(self, alpha: float = ALPHA) -> float:
        return self.value + self.margin(alpha)

    def with_seeds(self, seeds: float) -> Self:
        """What to expect from more seeds, if the gain and the spreads stay as they are."""
        share = self.seeds / seeds
        words = self.shared_variance + (self.word_variance - self.shared_variance) * share
        return replace(
            self,
            seeds=seeds,
            seed_variance=self.seed_variance * share,
            word_variance=words,
            seed_freedom=seeds - 1,
        )


def _word_variance(difference: Array, tokens: Array) -> float:
    """Of the ratio difference.sum() / tokens.sum(), when words are drawn afresh."""
    residual = difference - difference.sum() / tokens.sum() * tokens
    return float(len(tokens) * residual.var(ddof=1) / tokens.sum() ** 2)


def gain(before: Losses, after: Losses, tokens: Array) -> Gain:
    """Mean NLL of `before` minus that of `after`. Needs two distinct validation words."""
    a, b = (np.array([side[seed] for seed in sorted(side)], float) for side in (before, after))
    tokens = tokens.astype(float)
    difference = a.mean(0) - b.mean(0)
    words = shared = _word_variance(difference, tokens)
    paired = set(before) == set(after)
    samples = [side.sum(1) / tokens.sum() for side in ([a - b] if paired else [a, b])]
    n = min(map(len, samples))
    # A side with one seed has no spread of its own, so it borrows the other side's.
    known = [float(sample.var(ddof=1)) for sample in samples if len(sample) > 1]
    spreads = known if len(known) == len(samples) else (known or [0.0]) * len(samples)
    if paired and n > 1:
        single = np.mean([_word_variance(row, tokens) for row in a - b])
        shared = float(np.clip(words - (single - words) / (n - 1), 0, words))
    return Gain(
        value=float(difference.sum() / tokens.sum()),
        seeds=n,
        seed_variance=sum(v / len(sample) for v, sample in zip(spreads, samples, strict=True)),
        word_variance=words,
        shared_variance=shared,
        seed_freedom=min((len(sample) - 1 for sample in samples if len(sample) > 1), default=1),
        word_freedom=len(tokens) - 1,
    )


def mean_nll(losses: Losses, tokens: Array) -> tuple[float, float | None]:
    """The mean over seeds, and the margin of its 90% interval when there are several."""
    each = np.array([row.sum(dtype=float) for row in losses.values()]) / tokens.sum()
    if len(each) < 2:
        return float(each[0]), None
    return float(each.mean()), float(
        stdtrit(len(each) - 1, 1 - ALPHA) * each.std(ddof=1) / math.sqrt(len(each))
    )


def cross_fit(candidates: Mapping[Any, Losses]) -> tuple[Losses, list[Any]]:
    """Score each half of the words with the candidate that did best on the other half.
    Returns those losses and the two candidates."""
    halves = slice(0, None, 2), slice(1, None, 2)
    for_odd, for_even = (
        min(candidates, key=lambda c: np.mean([row[half].sum() for row in candidates[c].values()]))
        for half in halves
    )
    mixed = {}
    for seed in candidates[for_even].keys() & candidates[for_odd].keys():
        mixed[seed] = candidates[for_even][seed].copy()
        mixed[seed][1::2] = candidates[for_odd][seed][1::2]
    return mixed or candidates[for_even], [for_even, for_odd]
