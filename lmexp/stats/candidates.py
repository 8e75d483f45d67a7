"""The configurations that a sweep compares, with their results."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lmexp.settings.values import Flat, Value
from lmexp.stats.estimator import Array, Losses

NEIGHBOURLY = 3.001  # the factor within which a lower and a higher rate must have done worse


LOWEST_RATE = 1e-7


@dataclass(eq=False)
class Candidate:
    values: Flat
    cost: tuple[float, float]  # parameters, then training compute
    losses: Losses  # of the seeds that finished, and that score it
    diverged: list[Value] = field(default_factory=list)  # the seeds that did not finish
    rate: float | None = None
    rates: dict[float, "Candidate"] = field(default_factory=dict)  # all that it was chosen among
    tuning_seeds: list[Value] = field(default_factory=list)  # the seeds that chose it
    entries: Sequence[Any] = ()  # the caller's own records of its runs

    @property
    def seeds(self) -> list[Value]:
        return list(dict.fromkeys([*self.tuning_seeds, *self.losses, *self.diverged]))

    def total(self, seeds: Iterable[Value] = (), words: slice = slice(None)) -> float:
        """The mean over these seeds, or over all, of the summed loss."""
        rows = [self.losses[seed] for seed in seeds if seed in self.losses] or self.losses.values()
        return float(np.mean([row[words].sum(dtype=float) for row in rows])) if rows else math.inf

    def neighbours(self, within: float = NEIGHBOURLY) -> tuple[float | None, float | None]:
        """The next lower and the next higher rate that were tried."""
        own = self.rate or 0
        lower = max((rate for rate in self.rates if own / within <= rate < own), default=None)
        return lower, min((r for r in self.rates if own < r <= own * within), default=None)

    @property
    def rate_found(self) -> bool:
        """Or there is none to find, because even the lowest diverges."""
        return all(self.neighbours()) if self.losses else min(self.rates) <= LOWEST_RATE

    @property
    def cliff(self) -> "Candidate | None":
        """Its next higher rate, if that has diverged, which may have been bad luck."""
        higher = self.rates.get(self.neighbours()[1] or 0)
        return higher if higher and higher.diverged else None

    @property
    def at_edge(self) -> bool:
        return len(self.rates) > 1 and bool(self.losses) and not all(self.neighbours(math.inf))


def same_results(a: Candidate, b: Candidate) -> bool:
    shared = a.losses.keys() & b.losses.keys()
    return bool(shared) and all(np.array_equal(a.losses[s], b.losses[s]) for s in shared)


def without(values: Mapping[str, Value], *keys: str) -> Flat:
    return {key: value for key, value in values.items() if key not in keys}


def grouped_without(options: Iterable[Candidate], *keys: str) -> list[list[Candidate]]:
    """In groups that differ only in these keys."""
    groups: dict[Any, list[Candidate]] = {}
    for option in options:
        groups.setdefault(tuple(without(option.values, *keys).items()), []).append(option)
    return list(groups.values())


@dataclass
class Evidence:
    candidates: list[Candidate]
    tokens: Array  # in each validation word
    sizes: Sequence[str] = ()  # the keys whose larger values cost more
    choices: Sequence[str] = ()  # the other keys, but for the rate
    earlier: Sequence[Flat] = ()  # the configurations of the stage before, ruled out or not
    rate_is_fixed: bool = False  # whether the user has fixed the rate
    limits: Mapping[str, int] = field(default_factory=dict)  # beyond which a size means nothing

    @cached_property
    def tried(self) -> list[Flat]:
        return [*(candidate.values for candidate in self.candidates), *self.earlier]

    def differ_only_in_size(self, a: Candidate, b: Candidate) -> bool:
        """Whether they differ in size alone, so that one's rate is a good start for the other."""
        return all(a.values.get(key) == b.values.get(key) for key in self.choices)
