"""The rule that recommends a configuration."""

import math
from dataclasses import dataclass
from functools import cached_property

from lmexp.settings.values import Value
from lmexp.stats.candidates import Candidate, Evidence
from lmexp.stats.estimator import ALPHA, Estimate, Spread
from lmexp.stats.metric import Band, Gain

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
        self.contenders = [c for c in scored if not c.diverged] or scored
        self._rows = {candidate: i for i, candidate in enumerate(self.contenders)}
        self.estimate = Estimate(
            [c.losses for c in self.contenders], evidence.tokens, band, usual, RIVALS
        )
        self._rivals = [self.contenders[i] for i in self.estimate.rivals]
        # Any one rival can show that a configuration is worse, so they share the risk.
        self.shared_alpha = ALPHA / max(1, len(self._rivals) - 1)

        self.best, level = self._rivals[0], self.estimate.best_nll()
        self.mean_loss = dict(zip(self.contenders, self.estimate.mean_loss.tolist(), strict=True))
        self.gives_up = {
            candidate: max(nll - level, 0) for candidate, nll in self.mean_loss.items()
        }
        self.choice = self._cheapest(within=band.eps)
        self.cheaper = [
            c
            for c in self.contenders
            if c.cost < self.choice.cost and not self._peers(c, self.choice)
        ]

    def _peers(self, a: Candidate, b: Candidate) -> bool:
        """Whether they have the same sizes, and so nearly the same cost that it does not count."""
        costs = (sorted(pair) for pair in zip(a.cost, b.cost, strict=True))
        same_sizes = all(a.values.get(key) == b.values.get(key) for key in self.evidence.sizes)
        return same_sizes and all(more <= SAME_COST * less for less, more in costs)

    def _cheapest(self, within: float) -> Candidate:
        good = [c for c in self.contenders if self.gives_up[c] < within] or [self.best]
        cheapest = min(good, key=lambda candidate: candidate.cost)
        return min((c for c in good if self._peers(c, cheapest)), key=self.mean_loss.__getitem__)

    def gain(
        self, before: Candidate, after: Candidate, alpha: float = ALPHA, seeds: int = 1
    ) -> Gain:
        """With `seeds`, what to expect of the bounds once each has that many."""
        if after in self._rivals:
            return self.estimate.gain(self._rows[before], self._rows[after], alpha, seeds)
        pair = Estimate(
            [before.losses, after.losses], self.evidence.tokens, self.band, self.estimate.usual
        )
        return pair.gain(0, 1, alpha, seeds)

    def gives_up_at_most(self, candidate: Candidate) -> float:
        """Its loss is surely below this."""
        row = self._rows[candidate]
        return float((self.estimate.behind[row] + self.estimate.margin(ALPHA)[row]).max())

    def gives_up_at_least(self, candidate: Candidate, seeds: int = 1) -> tuple[float, Candidate]:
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
            if self.gives_up_at_least(candidate)[0] <= band.lower:
                hoped, rival = self.gives_up_at_least(candidate, MOST_SEEDS)
                found.append(Doubt(candidate, rival, seeds_would_help=hoped > band.lower))
        return found

    @cached_property
    def gaining(self) -> list[str]:
        """The sizes whose largest value is the choice, by a worthwhile margin."""
        ours, found = self.choice.values, []
        family = [v for v in self.evidence.tried if v.get("model") == ours.get("model")]
        for key in (key for key in self.evidence.sizes if key in ours):
            size, largest = float(ours[key] or 0), max(float(v[key] or 0) for v in family)
            smaller = [c for c in self.contenders if c.values in family and c.values[key] != size]
            room = size == largest and size < self.evidence.limits.get(key, math.inf)
            if room and all(self.gives_up[candidate] >= self.band.eps for candidate in smaller):
                found.append(key)
        return found

    def hopeless(self, candidate: Candidate) -> bool:
        """Whether it differs from the best in size alone, has had the best's rate and another, and
        is behind by far more than the change of rate did."""
        tried = candidate.rates
        if candidate not in self.gives_up or self.best.rate not in tried or len(tried) < 2:
            return False
        first, second = sorted(option.total() for option in tried.values())[:2]
        step = (second - first) / self.evidence.tokens.sum()
        far = self.gives_up[candidate] > FAR * self.band.eps + 3 * step
        return far and self.evidence.differ_only_in_size(candidate, self.best)

    @cached_property
    def unfair(self) -> list[Candidate]:
        """The contenders whose own best rate is not known. Sizes may be compared at one rate."""
        rated = (
            [] if self.evidence.rate_is_fixed else [c for c in self.evidence.candidates if c.rates]
        )
        unfound = [c for c in rated if not c.rate_found and not self.hopeless(c)]
        return [c for c in unfound if self.evidence.choices or c.at_edge]

    @property
    def unlucky(self) -> list[Candidate]:
        """Those that are behind the choice only if the runs that diverged count against a rate."""
        words, margin = self.evidence.tokens.sum(), self.band.lower
        hopeful = {c: min(nll, (c.cliff or c).total() / words) for c, nll in self.mean_loss.items()}
        behind = [
            c for c in self.contenders if self.mean_loss[c] > self.mean_loss[self.choice] + margin
        ]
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
        if near := [c for c in self.cheaper if self.gives_up[c] < self.band.upper]:
            return min(near, key=self.gives_up.__getitem__)
        stricter = self._cheapest(within=self.band.lower)
        return stricter if self.gives_up[self.choice] > self.band.lower else None

    def line(self, key: str) -> list[Candidate]:
        """For each other value of `key`, the configuration most like the choice: the same in all
        other keys that both have, and at its own best rate and decay."""
        ours, found = self.choice.values, dict[Value, Candidate]()
        held = [name for name in ours if name not in (key, "lr", "weight_decay")]
        for candidate in sorted(self.contenders, key=self.mean_loss.__getitem__):
            theirs = candidate.values
            alike = all(theirs.get(name, ours[name]) == ours[name] for name in held)
            if alike and key in theirs and theirs[key] != ours[key]:
                found.setdefault(theirs[key], candidate)
        return list(found.values())
