"""The rule that recommends a configuration, and says whether that is settled.

docs/method.md explains it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lmexp.settings.values import Value
from lmexp.stats.candidates import Candidate, Evidence, without
from lmexp.stats.estimator import ALPHA, Estimate, Spread
from lmexp.stats.metric import Band, Gain
from lmexp.stats.rates import TUNED

MOST_SEEDS = 20
RIVALS = 200  # only the best of a huge sweep are compared with
MOST_PAIRS = 2_000_000  # so there are fewer rivals beyond 10,000 configurations, to save memory
SAME_COST = 1.05  # no choice is worth giving up for a smaller saving
FAR = 10  # times ε; a configuration that is further behind needs no fine tuning of its rate


@dataclass
class Doubt:
    """A comparison whose bound is not yet where a settled answer needs it."""

    subject: Candidate
    rival: Candidate
    seeds_would_help: bool


class LowerBound(NamedTuple):
    """What a configuration surely gives up, and the rival that shows it."""

    amount: float
    rival: Candidate


class Ranking:
    """What each configuration gives up against the best, and so which one to use.

    The `contenders` are the candidates that are ranked. The `best` has the lowest mean loss, and
    the `choice` is the cheapest that gives up less than ε.
    """

    def __init__(self, evidence: Evidence, band: Band, usual: Spread | None = None) -> None:
        self.evidence = evidence
        self.band = band
        scored = [candidate for candidate in evidence.candidates if candidate.losses]
        stable = [candidate for candidate in scored if not candidate.diverged]
        self.contenders = stable or scored
        self._rows = {candidate: row for row, candidate in enumerate(self.contenders)}

        losses = [candidate.losses for candidate in self.contenders]
        most_rivals = min(RIVALS, MOST_PAIRS // len(losses))
        self.estimate = Estimate(losses, evidence.tokens, band, usual, most_rivals)
        self._rivals = [self.contenders[row] for row in self.estimate.rivals]
        # One rival that beats a configuration is enough to call it worse. Among many rivals, one
        # may do so by luck, so the allowed risk is divided among them.
        self.shared_alpha = ALPHA / max(1, len(self._rivals) - 1)

        self.best = self._rivals[0]
        self.mean_loss = dict(zip(self.contenders, self.estimate.mean_loss.tolist(), strict=True))
        best_loss = self.estimate.best_loss()
        self.gives_up = {c: max(loss - best_loss, 0) for c, loss in self.mean_loss.items()}
        self.choice = self._cheapest(within=band.eps)
        self.cheaper = [c for c in self.contenders if self._is_cheaper(c, self.choice)]

    def _is_cheaper(self, a: Candidate, b: Candidate) -> bool:
        return a.cost < b.cost and not self._cost_the_same(a, b)

    def _cost_the_same(self, a: Candidate, b: Candidate) -> bool:
        """Say whether they have the same sizes, and costs too close for the saving to count."""
        if any(a.values.get(key) != b.values.get(key) for key in self.evidence.sizes):
            return False
        return all(max(pair) <= SAME_COST * min(pair) for pair in zip(a.cost, b.cost, strict=True))

    def _cheapest(self, within: float) -> Candidate:
        """Find the cheapest that gives up less than `within`; of equally cheap ones, the best."""
        good_enough = [c for c in self.contenders if self.gives_up[c] < within]
        if not good_enough:
            return self.best
        cheapest = min(good_enough, key=lambda candidate: candidate.cost)
        as_cheap = [c for c in good_enough if self._cost_the_same(c, cheapest)]
        return min(as_cheap, key=lambda candidate: self.mean_loss[candidate])

    def gain(
        self, before: Candidate, after: Candidate, alpha: float = ALPHA, seeds: int = 1
    ) -> Gain:
        """Return the loss of `before` minus that of `after`.

        With `seeds`, the bounds are those to expect once each side has that many.
        """
        if after in self._rivals:
            return self.estimate.gain(self._rows[before], self._rows[after], alpha, seeds)
        losses = [before.losses, after.losses]
        pair = Estimate(losses, self.evidence.tokens, self.band, self.estimate.usual)
        return pair.gain(0, 1, alpha, seeds)

    def gives_up_at_most(self, candidate: Candidate) -> float:
        """Return the amount that it surely gives up no more than, against any rival."""
        row = self._rows[candidate]
        upper_bounds = self.estimate.behind[row] + self.estimate.margin(ALPHA)[row]
        return min(float(upper_bounds.max()), self.band.metric.largest_gain)

    def gives_up_at_least(self, candidate: Candidate, seeds: int = 1) -> LowerBound:
        """Return what it surely gives up, or would be expected to with that many seeds."""
        row = self._rows[candidate]
        margins = self.estimate.margin(self.shared_alpha, seeds)[row]
        lower_bounds = self.estimate.behind[row] - margins
        amount = float(lower_bounds.max())
        rival = self._rivals[lower_bounds.argmax()] if amount > 0 else self.best
        return LowerBound(amount, rival)

    @cached_property
    def doubts(self) -> list[Doubt]:
        """The rivals that may be much better than the choice, and the cheaper that may do."""
        doubts = []
        for rival in self._rivals:
            if self.gain(self.choice, rival).high >= self.band.upper:
                expected = self.gain(self.choice, rival, seeds=MOST_SEEDS)
                seeds_would_help = expected.high < self.band.upper
                doubts.append(Doubt(self.choice, rival, seeds_would_help))
        for candidate in self.cheaper:
            if self.gives_up_at_least(candidate).amount <= self.band.lower:
                bound = self.gives_up_at_least(candidate, seeds=MOST_SEEDS)
                seeds_would_help = bound.amount > self.band.lower
                doubts.append(Doubt(candidate, bound.rival, seeds_would_help))
        return doubts

    @cached_property
    def gaining(self) -> list[str]:
        """The sizes whose largest value is the choice, by a worthwhile margin."""
        sizes = [key for key in self.evidence.sizes if key in self.choice.values]
        return [key for key in sizes if self._still_gains(key)]

    def _still_gains(self, key: str) -> bool:
        # A size means something else in another model, so only the choice's model counts.
        model = self.choice.values.get("model")
        tried = [values for values in self.evidence.tried if values.get("model") == model]
        size = float(self.choice.values[key] or 0)
        largest = max(float(values[key] or 0) for values in tried)
        if size < largest or size >= self.evidence.limits.get(key, math.inf):
            return False
        same_model = [c for c in self.contenders if c.values.get("model") == model]
        smaller = [candidate for candidate in same_model if candidate.values[key] != size]
        return all(self.gives_up[candidate] >= self.band.eps for candidate in smaller)

    def hopeless(self, candidate: Candidate) -> bool:
        """Say whether it is so far behind that no better rate could save it.

        It must differ from the best in size alone, have tried the best's rate and another, and be
        behind by far more than the change of rate did.
        """
        if candidate not in self.gives_up:
            return False
        if not self.evidence.differ_only_in_size(candidate, self.best):
            return False
        if len(candidate.rates) < 2 or self.best.rate not in candidate.rates:
            return False
        totals = sorted(option.total() for option in candidate.rates.values())
        effect_of_rate = (totals[1] - totals[0]) / self.evidence.tokens.sum()
        return self.gives_up[candidate] > FAR * self.band.eps + 3 * effect_of_rate

    @cached_property
    def unfair(self) -> list[Candidate]:
        """The candidates that cannot be judged until their own best rate is found."""
        if self.evidence.rate_is_fixed:
            return []
        unfair = []
        for candidate in self.evidence.candidates:
            if not candidate.rates or candidate.rate_found or self.hopeless(candidate):
                continue
            # Sizes alone may be compared on a coarse grid of rates, or at one rate.
            if self.evidence.choices or candidate.at_edge:
                unfair.append(candidate)
        return unfair

    @property
    def unlucky(self) -> list[Candidate]:
        """The contenders that are behind the choice only for lack of a rate that diverged."""
        margin = self.band.lower
        unlucky = []
        for candidate in self.contenders:
            is_behind = self.mean_loss[candidate] > self.mean_loss[self.choice] + margin
            if not is_behind:
                continue
            if self._hopeful_loss(candidate) < self._hopeful_loss(self.choice) + margin:
                unlucky.append(candidate)
        return unlucky

    def _hopeful_loss(self, candidate: Candidate) -> float:
        """Return its mean loss, or less if it did better on the seeds that survived some rate."""
        tokens = self.evidence.tokens
        losses = [self.mean_loss[candidate]]
        for option in candidate.rates.values():
            # In a later stage, the rates are still the grid's, which was scored on other words.
            same_words = all(len(row) == len(tokens) for row in option.losses.values())
            if option.diverged and same_words:
                losses.append(option.total() / tokens.sum())
        return min(losses)

    @cached_property
    def set_aside(self) -> list[Candidate]:
        """The candidates that could change the answer, and are out only for diverging by chance."""
        out = [c for c in self.evidence.candidates if c.diverged and c not in self._rows]
        return [c for c in out if self._could_matter(c) and not self._surely_unstable(c)]

    def _could_matter(self, candidate: Candidate) -> bool:
        """Say whether the seeds that finished leave it open that it would be the better choice."""
        if not candidate.losses:
            return True
        losses = [self.choice.losses, self.best.losses, candidate.losses]
        estimate = Estimate(losses, self.evidence.tokens, self.band, self.estimate.usual)
        may_be_much_better = estimate.gain(0, 2).high >= self.band.upper
        may_be_good_enough = estimate.gain(2, 1).low <= self.band.lower
        is_cheaper = self._is_cheaper(candidate, self.choice)
        return may_be_much_better or (is_cheaper and may_be_good_enough)

    def _surely_unstable(self, candidate: Candidate) -> bool:
        """Say whether it diverges too often for chance, given that the choice never did."""
        if not candidate.losses:
            options = [candidate, *candidate.rates.values()]
            return len({seed for option in options for seed in option.diverged}) > 1
        # This is Fisher's exact test: the chance that all the failures fall on its side.
        failures = len(candidate.diverged)
        seeds = len(candidate.seeds)
        chance = math.comb(seeds, failures) / math.comb(seeds + len(self.choice.seeds), failures)
        return chance < ALPHA

    @property
    def one_seed(self) -> bool:
        """Whether there is a comparison, and the choice has only one seed to show in it."""
        return len(self.evidence.candidates) > 1 and len(self.choice.losses) < 2

    @property
    def settled(self) -> bool:
        if self.one_seed or self.choice.diverged:
            return False
        return not (self.unfair or self.unlucky or self.set_aside or self.doubts or self.gaining)

    @property
    def close_call(self) -> Candidate | None:
        """The configuration that a slightly different ε would have chosen."""
        nearly_enough = [c for c in self.cheaper if self.gives_up[c] < self.band.upper]
        if nearly_enough:
            return min(nearly_enough, key=lambda candidate: self.gives_up[candidate])
        if self.gives_up[self.choice] > self.band.lower:
            return self._cheapest(within=self.band.lower)
        return None

    def line(self, key: str) -> list[Candidate]:
        """For each other value of `key`, find the configuration that is most like the choice.

        That one is the same in all other keys that both have, and at its own best rate and decay.
        """
        fixed = without(self.choice.values, key, *TUNED)
        by_value: dict[Value, Candidate] = {}
        for candidate in sorted(self.contenders, key=lambda candidate: self.mean_loss[candidate]):
            values = candidate.values
            if key not in values or values[key] == self.choice.values[key]:
                continue
            if candidate.awaits_rate and key != "lr":
                continue  # its loss may only show that its best rate is missing
            if all(values[name] == fixed[name] for name in fixed if name in values):
                by_value.setdefault(values[key], candidate)
        return list(by_value.values())
