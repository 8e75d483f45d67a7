"""The rule that recommends one configuration. docs/method.md explains it."""

from dataclasses import dataclass, field
from functools import cached_property

from lmexp.data.dataset import Array
from lmexp.settings.fields import Flat, Value
from lmexp.verdicts.curves import TUNED
from lmexp.verdicts.standings import Standings
from lmexp.verdicts.statistics import Losses

ALPHA = 0.02  # for each look; over all of settle's looks, tests/test_settle.py finds under 5%
MOST_SEEDS = 20


@dataclass(eq=False)
class Candidate:
    """A configuration, and what its runs gave."""

    values: Flat
    cost: tuple[int, int]  # parameters, then training compute
    losses: Losses  # of the seeds that finished
    diverged: list[Value] = field(default_factory=list)  # the seeds that did not


@dataclass
class Evidence:
    candidates: list[Candidate]
    tokens: Array
    sizes: list[str]
    earlier: list[Flat]  # the configurations of the stage before, some of which it ruled out

    @cached_property
    def tried(self) -> list[Flat]:
        return [*(candidate.values for candidate in self.candidates), *self.earlier]


@dataclass
class Doubt:
    """A comparison whose bound is not yet where a settled answer needs it."""

    pair: tuple[Candidate, Candidate]
    seeds_would_help: bool


class Advice:
    def __init__(self, evidence: Evidence, eps: float) -> None:
        self.evidence, self.eps = evidence, eps
        scored = [c for c in evidence.candidates if c.losses]
        self.field = [c for c in scored if not c.diverged] or scored
        self._standings = standings = Standings([c.losses for c in self.field], evidence.tokens)
        self._rivals = [self.field[i] for i in standings.rivals]
        self._rows = {candidate: i for i, candidate in enumerate(self.field)}
        self.nll = dict(zip(self.field, standings.nll.tolist(), strict=True))
        level = standings.best_nll()
        self.loss = {candidate: max(nll - level, 0) for candidate, nll in self.nll.items()}

        self.best = self._rivals[0]
        good = [candidate for candidate in self.field if self.loss[candidate] < eps]
        self.choice = min(
            good or [self.best], key=lambda candidate: (candidate.cost, self.nll[candidate])
        )
        self.cheaper = [c for c in self.field if c.cost < self.choice.cost]
        # Any one rival can show that a configuration is worse, so they share the risk.
        self._shared_alpha = ALPHA / max(1, len(self._rivals) - 1)
        self._highs = standings.behind + standings.margin(ALPHA)
        self._lows = standings.behind - standings.margin(self._shared_alpha)
        self.doubts = self._doubts()
        self.gaining = [key for key in evidence.sizes if self._gains_at_largest(key)]

    def high(self, candidate: Candidate) -> float:
        """Its loss is surely below this."""
        return float(self._highs[self._rows[candidate]].max())

    def low(self, candidate: Candidate) -> float:
        return float(self._lows[self._rows[candidate]].max())

    @property
    def one_seed(self) -> bool:
        return len(self.evidence.candidates) > 1 and len(self.choice.losses) < 2

    @property
    def settled(self) -> bool:
        return not (self.one_seed or self.doubts or self.gaining or self.choice.diverged)

    @property
    def close_call(self) -> Candidate | None:
        """The configuration that a slightly different ε would have chosen."""
        near = [c for c in self.cheaper if self.loss[c] < 1.5 * self.eps]
        if near:
            return min(near, key=self.loss.__getitem__)
        if self.loss[self.choice] > 0.5 * self.eps:
            better = [c for c in self.field if self.loss[c] <= 0.5 * self.eps]
            return min(
                better or [self.best], key=lambda candidate: (candidate.cost, self.nll[candidate])
            )
        return None

    def line(self, key: str) -> list[Candidate]:
        """For each other value of `key`, the configuration most like the choice: the same in all
        other keys that both have, and at its own best rate."""
        ours, found = self.choice.values, dict[Value, Candidate]()
        held = [name for name in ours if name != key and (name not in TUNED or key in TUNED)]
        for candidate in sorted(self.field, key=self.nll.__getitem__):
            theirs = candidate.values
            alike = all(theirs.get(name, ours[name]) == ours[name] for name in held)
            if alike and key in theirs and theirs[key] != ours[key]:
                found.setdefault(theirs[key], candidate)
        return list(found.values())

    def _doubts(self) -> list[Doubt]:
        standings, row = self._standings, self._rows[self.choice]
        hoped_highs = standings.behind + standings.margin(ALPHA, MOST_SEEDS)
        hoped_lows = standings.behind - standings.margin(self._shared_alpha, MOST_SEEDS)
        found = [
            Doubt((self.choice, rival), hoped_highs[row, column] < 1.5 * self.eps)
            for column, rival in enumerate(self._rivals)
            if self._highs[row, column] >= 1.5 * self.eps
        ]
        for candidate in self.cheaper:
            if self.low(candidate) <= 0.5 * self.eps:
                hoped = hoped_lows[self._rows[candidate]]
                rival = self._rivals[hoped.argmax()] if hoped.max() > 0 else self.best
                found.append(Doubt((candidate, rival), hoped.max() > 0.5 * self.eps))
        return found

    def _gains_at_largest(self, key: str) -> bool:
        if key not in self.choice.values:
            return False
        largest = self.choice.values[key]
        family = self.choice.values.get("model")
        alike = [values for values in self.evidence.tried if values.get("model") == family]
        if largest != max(values[key] for values in alike):  # type: ignore[type-var]
            return False
        smaller = [
            c for c in self.field if c.values.get("model") == family and c.values[key] != largest
        ]
        return min((self.loss[c] for c in smaller), default=self.eps) >= self.eps
