"""A challenge: find the challenger's rate, then add paired seeds until the gain is decided."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lmexp.search import rates
from lmexp.search.settle import RUNGS, Batch, Search
from lmexp.settings.spec import Flat
from lmexp.stats.estimator import Array, Band, Estimate, Gain, Losses, gain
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
    champion_cliff: Candidate | None = None

    @property
    def challenger(self) -> Candidate:
        return best_of(self.options)

    @property
    def rate_runs(self) -> list[Flat]:
        """What is still needed to find its rate."""
        rival = [replace(self.champion, values={"+side": "champion"})] if self.champion else []
        evidence = Evidence([self.challenger, *rival], self.tokens, (), ["+side"], (), self.held)
        return rates.wanted(evidence, self.band)

    def _scores(self, side: Candidate | None) -> Losses:
        return {s: row for s, row in (side.losses if side else {}).items() if s >= self.fresh}

    def _gain(self, hopeful: bool, seeds: int = 1) -> Gain | None:
        """If `hopeful`, a side counts at its cliff if it does better there when it finishes."""
        ours = next(option for option in self.options if option.rate == self.challenger.rate)
        losses = [self._scores(self.champion), self._scores(ours)]
        if min(map(len, losses)) < RUNGS[1]:
            return None
        for side, cliff in enumerate([self.champion_cliff, self.challenger.cliff] * hopeful):
            if (survivors := self._scores(cliff)) and gain(
                losses[side], survivors, self.tokens
            ).value > 0:
                losses[side] = survivors
        return Estimate(losses, self.tokens).gain(0, 1, ALPHA, seeds)

    @property
    def hedged(self) -> bool:
        """Whether a win would rest on which side has been seen to diverge."""
        plain, hopeful = (self._judge(self._gain(hopeful)) for hopeful in (False, True))
        return plain in ("better", "worse") and hopeful != plain

    def gain(self, seeds: int = 1) -> Gain | None:
        """With `seeds`, what to expect of its bounds once each side has that many."""
        return self._gain(self.hedged, seeds)

    @property
    def words_are_the_limit(self) -> bool:
        """Whether all the seeds that are left would hardly narrow the interval."""
        now, then = self.gain(), self.gain(MOST_SEEDS)
        return bool(now and then and now.high - now.low < 1.1 * (then.high - then.low))

    def outcome(self) -> Outcome:
        if self.rate_runs:
            return "undecided"
        if self.challenger.diverged:  # at its best rate, and so at every rate
            return "worse"
        found = self._judge(self.gain()) if self.champion else "first"
        return "undecided" if self.hedged and found != "same" else found

    def _judge(self, found: Gain | None) -> Outcome:
        if found and max(found.low, -found.high) > self.band.lower:
            return "better" if found.value > 0 else "worse"
        return "same" if found and self.band.level(found) else "undecided"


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
        sides = [option.values for option in (ours, duel.champion and ours.cliff) if option]
        theirs = filter(None, (duel.champion, duel.champion_cliff))
        sides += [option.values | {"+side": "champion"} for option in theirs]
        wanted = [side | {"seed": duel.fresh + n} for n in range(seeds) for side in sides]
        yield Batch("Adding seeds that have had no part in any choice", wanted)
