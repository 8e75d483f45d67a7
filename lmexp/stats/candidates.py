"""The configurations that a sweep compares, with their results."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lmexp.settings.values import Flat, Value
from lmexp.stats.estimator import Array, Losses

NEIGHBOURLY = 3.001  # the factor within which a lower and a higher rate must have done worse
LOWEST_RATE = 1e-7
EVERY_WORD = slice(None)


class Neighbours(NamedTuple):
    """The next lower and the next higher rate that were tried, where there is one."""

    lower: float | None
    higher: float | None


@dataclass(eq=False)
class Candidate:
    """One configuration at one learning rate, with the results of its seeds.

    When `best_of` has chosen it among several rates, `rates` holds all of those as they were run,
    and `losses` holds only results that the choice does not flatter.
    """

    values: Flat  # of the varied keys
    cost: tuple[float, float]  # parameters, then training compute
    losses: Losses  # of the seeds that finished, and that score it
    diverged: list[Value] = field(default_factory=list)  # the seeds that diverged
    rate: float | None = None  # None if it has no rate, or finds its own with lr=auto
    rates: dict[float, "Candidate"] = field(default_factory=dict)
    tuning_seeds: list[Value] = field(default_factory=list)  # the seeds that chose its rate
    entries: Sequence[Any] = ()  # the caller's records of its runs
    missing_rates: Sequence[float] = ()  # asked for, and with a result only in other configurations
    failed: list[Value] = field(default_factory=list)  # the seeds that crashed

    @property
    def seeds(self) -> list[Value]:
        """Every seed that it was run with."""
        return list(dict.fromkeys([*self.tuning_seeds, *self.losses, *self.diverged]))

    def total(self, seeds: Iterable[Value] = (), words: slice = EVERY_WORD) -> float:
        """Return the loss summed over the words, as a mean over seeds, or infinity without a run.

        Only the given seeds count, unless it has finished none of them. Then all its seeds do.
        """
        rows = [self.losses[seed] for seed in seeds if seed in self.losses]
        if not rows:
            rows = list(self.losses.values())
        if not rows:
            return math.inf
        return float(np.mean([row[words].sum(dtype=float) for row in rows]))

    def neighbours(self, within: float = NEIGHBOURLY) -> Neighbours:
        """Return the nearest rates that were tried, within this factor of its own."""
        if not self.rate:
            return Neighbours(None, None)
        lower = [rate for rate in self.rates if self.rate / within <= rate < self.rate]
        higher = [rate for rate in self.rates if self.rate < rate <= self.rate * within]
        return Neighbours(max(lower, default=None), min(higher, default=None))

    @property
    def rate_found(self) -> bool:
        """Whether a nearby rate on each side did worse, or even the lowest rate diverges."""
        if not self.losses:
            return min(self.rates) <= LOWEST_RATE
        return None not in self.neighbours()

    @property
    def awaits_rate(self) -> bool:
        """Whether a missing rate could be its best, because no rate between the two did worse."""
        if not self.rate:
            return False
        lower, higher = self.neighbours(within=math.inf)
        return any((lower or 0) < rate < (higher or math.inf) for rate in self.missing_rates)

    @property
    def cliff(self) -> "Candidate | None":
        """Its next higher rate, if that diverged on some seed, which may have been bad luck."""
        higher = self.neighbours().higher
        if higher is None or not self.rates[higher].diverged:
            return None
        return self.rates[higher]

    @property
    def at_edge(self) -> bool:
        """Whether its rate is the lowest or the highest of several that were tried."""
        if len(self.rates) < 2 or not self.losses:
            return False
        return None in self.neighbours(within=math.inf)


@dataclass
class Evidence:
    """All that a ranking rests on."""

    candidates: list[Candidate]
    tokens: Array  # the number in each validation word
    sizes: Sequence[str] = ()  # the varied keys whose larger values cost more
    choices: Sequence[str] = ()  # the other varied keys, but for the rate
    earlier: Sequence[Flat] = ()  # the configurations of the stage before, ruled out or not
    rate_is_fixed: bool = False  # whether the user asked for an answer at one rate
    limits: Mapping[str, int] = field(default_factory=dict)  # beyond which a size means nothing

    @cached_property
    def tried(self) -> list[Flat]:
        """The values of every configuration, in this stage or the one before."""
        return [*(candidate.values for candidate in self.candidates), *self.earlier]

    def differ_only_in_size(self, a: Candidate, b: Candidate) -> bool:
        """Say whether they make the same choices, so that one's rate is a start for the other."""
        return all(a.values.get(key) == b.values.get(key) for key in self.choices)


def same_results(a: Candidate, b: Candidate) -> bool:
    """Say whether they share a seed, and have identical losses on every seed that they share."""
    shared = a.losses.keys() & b.losses.keys()
    if not shared:
        return False
    return all(np.array_equal(a.losses[seed], b.losses[seed]) for seed in shared)


def without(values: Mapping[str, Value], *keys: str) -> Flat:
    return {key: value for key, value in values.items() if key not in keys}


def grouped_without(candidates: Iterable[Candidate], *keys: str) -> list[list[Candidate]]:
    """Group the candidates that differ in nothing but these keys."""
    groups: dict[Any, list[Candidate]] = {}
    for candidate in candidates:
        other_values = without(candidate.values, *keys)
        groups.setdefault(tuple(other_values.items()), []).append(candidate)
    return list(groups.values())
