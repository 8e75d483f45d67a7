"""Configurations, each at its own best learning rate."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lmexp.settings.fields import Flat, Value
from lmexp.stats.estimator import Array, Losses

NEIGHBOURLY = 3.001  # the factor within which a lower and a higher rate must have done worse
LOWEST_RATE = 1e-7


@dataclass(eq=False)
class Candidate:
    """A configuration, and what its runs gave."""

    values: Flat
    cost: tuple[int, int]  # parameters, then training compute
    losses: Losses  # of the seeds that finished, and that score it
    diverged: list[Value] = field(default_factory=list)  # the seeds that did not finish
    rate: float | None = None
    rates: dict[float, "Candidate"] = field(default_factory=dict)  # all that it was chosen among
    spent: list[Value] = field(default_factory=list)  # the seeds that chose it

    @property
    def seeds(self) -> list[Value]:
        return list(dict.fromkeys([*self.spent, *self.losses, *self.diverged]))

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
    def at_edge(self) -> bool:
        return len(self.rates) > 1 and bool(self.losses) and not all(self.neighbours(math.inf))


def best_of(options: Sequence[Candidate]) -> Candidate:
    """The best of one configuration's rates, with losses that the choice does not flatter: those of
    seeds that had no part in it, or else on words that had none."""
    # A rate that survives on one seed in three must not win on that seed's luck.
    most = max((bool(o.losses), -len(o.diverged), len(o.losses)) for o in options)
    leaders = [o for o in options if (bool(o.losses), -len(o.diverged), len(o.losses)) == most]
    best = min(leaders, key=Candidate.total)
    others = {seed for option in options if option is not best for seed in option.seeds}
    losses: Losses = {seed: row for seed, row in best.losses.items() if seed not in others}
    if len(losses) < 2:
        losses = _cross_fit(leaders) or best.losses
    spent = [seed for seed in best.seeds if seed in others]
    return replace(best, losses=losses, rates=_by_rate(options, best), spent=spent)


def _by_rate(options: Sequence[Candidate], best: Candidate) -> dict[float, Candidate]:
    """None if the best has lr=auto, which finds its own."""
    return {option.rate: option for option in options if option.rate and best.rate}


def _cross_fit(options: Sequence[Candidate]) -> Losses:
    """Each half of the words is scored by the option that did best on the other half."""
    even, odd = slice(0, None, 2), slice(1, None, 2)
    if len(options) < 2 or len(next(iter(options[0].losses.values()), ())) < 2:
        return {}
    for_odd = min(options, key=lambda option: option.total(words=even)).losses
    for_even = min(options, key=lambda option: option.total(words=odd)).losses
    mixed = {seed: row.copy() for seed, row in for_even.items() if seed in for_odd}
    for seed, row in mixed.items():
        row[odd] = for_odd[seed][odd]
    return mixed


def same_results(a: Candidate, b: Candidate) -> bool:
    shared = a.losses.keys() & b.losses.keys()
    return bool(shared) and all(np.array_equal(a.losses[s], b.losses[s]) for s in shared)


def without(values: Mapping[str, Value], *keys: str) -> Flat:
    return {key: value for key, value in values.items() if key not in keys}


def folded(options: Iterable[Candidate], *keys: str) -> list[list[Candidate]]:
    """In groups that differ only in these keys."""
    groups: dict[Any, list[Candidate]] = {}
    for option in options:
        groups.setdefault(tuple(without(option.values, *keys).items()), []).append(option)
    return list(groups.values())


def at_own_rates(options: Sequence[Candidate]) -> list[Candidate]:
    """If only the rate varies, it is the question, and each stays a candidate."""
    groups = folded(options, "lr")
    if len(groups) != 1:
        return [best_of(group) for group in groups]
    best = min(options, key=lambda option: (bool(option.diverged), option.total()))
    return [replace(o, rates=_by_rate(options, o)) if o is best else o for o in options]


@dataclass
class Evidence:
    candidates: list[Candidate]
    tokens: Array  # in each validation word
    sizes: Sequence[str] = ()  # the keys whose larger values cost more
    choices: Sequence[str] = ()  # the other keys, but for the rate
    earlier: Sequence[Flat] = ()  # the configurations of the stage before, ruled out or not
    held: bool = False  # whether the user has fixed the rate
    limits: Mapping[str, int] = field(default_factory=dict)  # beyond which a size means nothing

    @cached_property
    def tried(self) -> list[Flat]:
        return [*(candidate.values for candidate in self.candidates), *self.earlier]

    def akin(self, a: Candidate, b: Candidate) -> bool:
        """Whether they differ in size alone, so that one's rate is a good start for the other."""
        return all(a.values.get(key) == b.values.get(key) for key in self.choices)
