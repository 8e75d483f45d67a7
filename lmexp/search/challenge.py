"""A challenge: find the challenger's rate, then add paired seeds until the gain is decided."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lmexp.search import rates
from lmexp.search.settle import RUNGS, Batch, Search
from lmexp.settings.spec import Flat
from lmexp.stats.estimator import Array, Band, Estimate, Gain
from lmexp.stats.recommendation import MOST_SEEDS, Candidate, Evidence, best_of
from lmexp.store.records import Outcome

ALPHA = 0.005  # a series takes this risk with every edit
FIRST_SEED = 2  # those below it choose rates


@dataclass(frozen=True)
class Duel:
    """What the runs so far show. The seeds below `fresh` chose a rate or crowned the champion, and
    so have no say."""

    options: list[Candidate]  # the challenger at each rate
    champion: Candidate | None
    tokens: Array
    band: Band
    held: bool
    fresh: int

    @property
    def challenger(self) -> Candidate:
        return best_of(self.options)

    @property
    def rate_runs(self) -> list[Flat]:
        """What is still needed to find its rate."""
        rival = [replace(self.champion, values={"+side": "champion"})] if self.champion else []
        evidence = Evidence([self.challenger, *rival], self.tokens, (), ["+side"], (), self.held)
        return rates.wanted(evidence, self.band)

    @property
    def sides(self) -> list[Candidate]:
        """The challenger at its best rate, and any champion, on the seeds that count."""
        ours = next(option for option in self.options if option.rate == self.challenger.rate)
        return [
            replace(side, losses={s: row for s, row in side.losses.items() if s >= self.fresh})
            for side in filter(None, [ours, self.champion])
        ]

    def gain(self, seeds: int = 1) -> Gain | None:
        """With `seeds`, what to expect of its bounds once each side has that many."""
        losses = [side.losses for side in self.sides]
        if len(losses) < 2 or min(map(len, losses)) < RUNGS[1]:
            return None
        return Estimate(losses, self.tokens).gain(1, 0, ALPHA, seeds)

    @property
    def words_are_the_limit(self) -> bool:
        """Whether all the seeds that are left would hardly narrow the interval."""
        now, then = self.gain(), self.gain(MOST_SEEDS)
        return bool(now and then and now.high - now.low < 1.1 * (then.high - then.low))

    def outcome(self) -> Outcome:
        ours, band = self.challenger, self.band
        if self.rate_runs:
            return "undecided"
        if ours.diverged:  # at its best rate, and so at every rate
            return "worse"
        if not self.champion:
            return "first"
        if not (gain := self.gain()):
            return "undecided"
        if gain.low > band.lower:
            return "better"
        if gain.high < -band.lower:
            return "worse"
        return "same" if band.level(gain) else "undecided"


def challenge(look: Callable[[], Duel], unchanged: bool = False) -> Search:
    """Goes on from a first run of the challenger."""
    seeds, rate = 0, None
    while not unchanged:
        duel = look()
        if wanted := duel.rate_runs:
            yield Batch("Finding its best lr", wanted)
            continue
        ours = duel.challenger
        if ours.rate != rate:  # the best one may diverge on a later seed
            seeds, rate = 0, ours.rate
        decided = ours.diverged or (seeds and duel.outcome() != "undecided")
        if decided or (seeds > RUNGS[1] and duel.words_are_the_limit) or seeds == MOST_SEEDS:
            return
        seeds = next(rung for rung in RUNGS[1:] if rung > seeds)
        sides: list[Flat] = [ours.values, {"+side": "champion"}] if duel.champion else [ours.values]
        wanted = [side | {"seed": duel.fresh + n} for n in range(seeds) for side in sides]
        yield Batch("Adding seeds that have had no part in any choice", wanted)
