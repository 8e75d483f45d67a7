"""Configurations, each at its own best rate, and the rule that recommends one. docs/method.md
explains it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lmexp.settings.values import Flat, Value
from lmexp.stats.estimator import ALPHA, Array, Band, Estimate, Gain, Losses, Spread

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
    spent: list[Value] = field(default_factory=list)  # the seeds that chose it
    entries: Sequence[Any] = ()  # the caller's own records of its runs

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
    def cliff(self) -> "Candidate | None":
        """Its next higher rate, if that has diverged, which may have been bad luck."""
        higher = self.rates.get(self.neighbours()[1] or 0)
        return higher if higher and higher.diverged else None

    @property
    def at_edge(self) -> bool:
        return len(self.rates) > 1 and bool(self.losses) and not all(self.neighbours(math.inf))


Chooser = Callable[[Sequence[Candidate]], Candidate]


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


def best_by_seeds(options: Sequence[Candidate]) -> Candidate:
    """The same where a run has only a score: each seed is scored at the rate that the others
    choose."""
    best, losses = min(options, key=Candidate.total), {}
    for seed in best.losses:
        able = [option for option in options if seed in option.losses and len(option.losses) > 1]
        chosen = min(able or [best], key=lambda option: option.total(option.losses.keys() - {seed}))
        losses[seed] = (chosen if len(best.losses) > 1 else best).losses[seed]
    return replace(best, losses=losses, rates=_by_rate(options, best))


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


def at_own_rates(options: Sequence[Candidate], choose: Chooser = best_of) -> list[Candidate]:
    """If only the rate varies, it is the question, and each stays a candidate."""
    groups = folded(options, "lr")
    if len(groups) != 1:
        return [choose(group) for group in groups]
    best = min(options, key=lambda option: (bool(option.diverged), option.total()))
    return [replace(choose([o]), rates=_by_rate(options, o) if o is best else {}) for o in options]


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


MOST_SEEDS = 20
RIVALS = 200  # only the best of a huge sweep are compared with
SAME_COST = 1.05  # no choice is worth giving up for a smaller saving
FAR = 10  # times ε


@dataclass
class Doubt:
    """A comparison whose bound is not yet where a settled answer needs it."""

    subject: Candidate
    rival: Candidate
    seeds_would_help: bool


class Ranking:
    """What each configuration gives up against the best, and so which to use."""

    def __init__(self, evidence: Evidence, band: Band, usual: Spread | None = None) -> None:
        self.evidence, self.band = evidence, band
        scored = [c for c in evidence.candidates if c.losses]
        self.field = [c for c in scored if not c.diverged] or scored
        self._rows = {candidate: i for i, candidate in enumerate(self.field)}
        self.estimate = Estimate([c.losses for c in self.field], evidence.tokens, usual, RIVALS)
        self._rivals = [self.field[i] for i in self.estimate.rivals]
        # Any one rival can show that a configuration is worse, so they share the risk.
        self.shared_alpha = ALPHA / max(1, len(self._rivals) - 1)

        self.best, level = self._rivals[0], self.estimate.best_nll()
        self.nll = dict(zip(self.field, self.estimate.nll.tolist(), strict=True))
        self.loss = {candidate: max(nll - level, 0) for candidate, nll in self.nll.items()}
        self.choice = self._cheapest(within=band.eps)
        self.cheaper = [
            c for c in self.field if c.cost < self.choice.cost and not self._peers(c, self.choice)
        ]

    def _peers(self, a: Candidate, b: Candidate) -> bool:
        """Whether they have the same sizes, and so nearly the same cost that it does not count."""
        costs = (sorted(pair) for pair in zip(a.cost, b.cost, strict=True))
        same_sizes = all(a.values.get(key) == b.values.get(key) for key in self.evidence.sizes)
        return same_sizes and all(more <= SAME_COST * less for less, more in costs)

    def _cheapest(self, within: float) -> Candidate:
        good = [c for c in self.field if self.loss[c] < within] or [self.best]
        cheapest = min(good, key=lambda candidate: candidate.cost)
        return min((c for c in good if self._peers(c, cheapest)), key=self.nll.__getitem__)

    def gain(
        self, before: Candidate, after: Candidate, alpha: float = ALPHA, seeds: int = 1
    ) -> Gain:
        """With `seeds`, what to expect of the bounds once each has that many."""
        if after in self._rivals:
            return self.estimate.gain(self._rows[before], self._rows[after], alpha, seeds)
        pair = Estimate([before.losses, after.losses], self.evidence.tokens, self.estimate.usual)
        return pair.gain(0, 1, alpha, seeds)

    def high(self, candidate: Candidate) -> float:
        """Its loss is surely below this."""
        row = self._rows[candidate]
        return float((self.estimate.behind[row] + self.estimate.margin(ALPHA)[row]).max())

    def low(self, candidate: Candidate, seeds: int = 1) -> tuple[float, Candidate]:
        """Its loss is surely above this, as the rival shows."""
        row = self._rows[candidate]
        lows = self.estimate.behind[row] - self.estimate.margin(self.shared_alpha, seeds)[row]
        return float(lows.max()), self._rivals[lows.argmax()] if lows.max() > 0 else self.best

    @cached_property
    def doubts(self) -> list[Doubt]:
        choice, band, found = self.choice, self.band, []
        for rival in self._rivals:
            if self.gain(choice, rival).high >= band.upper:
                hoped = self.gain(choice, rival, seeds=MOST_SEEDS).high
                found.append(Doubt(choice, rival, seeds_would_help=hoped < band.upper))
        for candidate in self.cheaper:
            if self.low(candidate)[0] <= band.lower:
                hoped, rival = self.low(candidate, MOST_SEEDS)
                found.append(Doubt(candidate, rival, seeds_would_help=hoped > band.lower))
        return found

    @cached_property
    def gaining(self) -> list[str]:
        """The sizes whose largest value is the choice, by a worthwhile margin."""
        ours, found = self.choice.values, []
        family = [v for v in self.evidence.tried if v.get("model") == ours.get("model")]
        for key in (key for key in self.evidence.sizes if key in ours):
            size, largest = float(ours[key] or 0), max(float(v[key] or 0) for v in family)
            smaller = [c for c in self.field if c.values in family and c.values[key] != size]
            room = size == largest and size < self.evidence.limits.get(key, math.inf)
            if room and all(self.loss[candidate] >= self.band.eps for candidate in smaller):
                found.append(key)
        return found

    def hopeless(self, candidate: Candidate) -> bool:
        """Whether it differs from the best in size alone, has had the best's rate and another, and
        is behind by far more than the change of rate did."""
        tried = candidate.rates
        if candidate not in self.loss or self.best.rate not in tried or len(tried) < 2:
            return False
        first, second = sorted(option.total() for option in tried.values())[:2]
        step = (second - first) / self.evidence.tokens.sum()
        far = self.loss[candidate] > FAR * self.band.eps + 3 * step
        return far and self.evidence.akin(candidate, self.best)

    @cached_property
    def unfair(self) -> list[Candidate]:
        """The contenders whose own best rate is not known. Sizes may be compared at one rate."""
        rated = [] if self.evidence.held else [c for c in self.evidence.candidates if c.rates]
        unfound = [c for c in rated if not c.rate_found and not self.hopeless(c)]
        return [c for c in unfound if self.evidence.choices or c.at_edge]

    @property
    def unlucky(self) -> list[Candidate]:
        """Those that are behind the choice only if the runs that diverged count against a rate."""
        words, margin = self.evidence.tokens.sum(), self.band.lower
        hopeful = {c: min(nll, (c.cliff or c).total() / words) for c, nll in self.nll.items()}
        behind = [c for c in self.field if self.nll[c] > self.nll[self.choice] + margin]
        return [c for c in behind if c.cliff and hopeful[c] < hopeful[self.choice] + margin]

    @property
    def one_seed(self) -> bool:
        return len(self.evidence.candidates) > 1 and len(self.choice.losses) < 2

    @property
    def settled(self) -> bool:
        lacking = self.one_seed or self.unfair or self.unlucky or self.doubts or self.gaining
        return not (lacking or self.choice.diverged)

    @property
    def close_call(self) -> Candidate | None:
        """The configuration that a slightly different ε would have chosen."""
        if near := [c for c in self.cheaper if self.loss[c] < self.band.upper]:
            return min(near, key=self.loss.__getitem__)
        stricter = self._cheapest(within=self.band.lower)
        return stricter if self.loss[self.choice] > self.band.lower else None

    def line(self, key: str) -> list[Candidate]:
        """For each other value of `key`, the configuration most like the choice: the same in all
        other keys that both have, and at its own best rate and decay."""
        ours, found = self.choice.values, dict[Value, Candidate]()
        held = [name for name in ours if name not in (key, "lr", "weight_decay")]
        for candidate in sorted(self.field, key=self.nll.__getitem__):
            theirs = candidate.values
            alike = all(theirs.get(name, ours[name]) == ours[name] for name in held)
            if alike and key in theirs and theirs[key] != ours[key]:
                found.setdefault(theirs[key], candidate)
        return list(found.values())


class Worth(NamedTuple):
    gain: Gain
    leads: list[float]  # in each pair of configurations that differ in the switch alone


def switch(ranking: Ranking, key: str) -> Worth | None:
    """What turning it on gains, on average over the other keys."""
    groups = folded((c for c in ranking.field if key in c.values), key, "lr")
    pairs = [sorted(pair, key=lambda c: bool(c.values[key])) for pair in groups if len(pair) == 2]
    if len(pairs) < 2:
        gains = [ranking.gain(off, on) for off, on in pairs]
        return Worth(gains[0], [gains[0].value]) if gains else None
    sides = []
    for side in zip(*pairs, strict=True):
        rows = zip(*(candidate.losses.values() for candidate in side), strict=False)
        sides.append(dict(enumerate(np.mean(same_turn, 0) for same_turn in rows)))
    means = Estimate(sides, ranking.evidence.tokens, ranking.estimate.usual)
    return Worth(means.gain(0, 1), [ranking.nll[off] - ranking.nll[on] for off, on in pairs])
