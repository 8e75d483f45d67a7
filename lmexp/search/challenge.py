"""The search of a challenge: it finds the challenger's rate, then adds seeds to both sides."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lmexp.search.batch import Batch, Search
from lmexp.search.rates import rate_runs
from lmexp.settings.values import Flat
from lmexp.stats import Band, Candidate, Estimate, Evidence, Gain, best_of
from lmexp.stats.estimator import Array, Losses, gain
from lmexp.stats.ranking import MOST_SEEDS
from lmexp.store.records import Outcome

ALPHA = 0.005  # a series takes this risk with every edit
FIRST_SEED = 2  # those below it choose rates
RUNGS = (3, 5, 8, 12, MOST_SEEDS)


@dataclass(frozen=True)
class Duel:
    """What the runs so far show.

    The seeds below `fresh` chose a rate or crowned the champion, and so have no say.
    """

    options: list[Candidate]  # the challenger at each rate
    champion: Candidate | None
    tokens: Array
    band: Band
    rate_is_fixed: bool
    fresh: int
    champion_cliff: Candidate | None = None

    @property
    def challenger(self) -> Candidate:
        return best_of(self.options)

    @property
    def rate_runs(self) -> list[Flat]:
        """What is still needed to find its rate."""
        sides = [self.challenger]
        if self.champion:
            sides.append(replace(self.champion, values={"champion": True}))
        evidence = Evidence(sides, self.tokens, (), ["champion"], (), self.rate_is_fixed)
        return rate_runs(evidence, self.band)

    def _scores(self, side: Candidate | None) -> Losses:
        if side is None:
            return {}
        return {seed: row for seed, row in side.losses.items() if seed >= self.fresh}

    def _gain(self, hopeful: bool, seeds: int = 1) -> Gain | None:
        """If `hopeful`, a side counts at its cliff if it does better there when it finishes."""
        challenger = next(option for option in self.options if option.rate == self.challenger.rate)
        losses = [self._scores(self.champion), self._scores(challenger)]
        if min(map(len, losses)) < RUNGS[0]:
            return None
        if hopeful:
            for side, cliff in enumerate([self.champion_cliff, self.challenger.cliff]):
                survivors = self._scores(cliff)
                if survivors and gain(losses[side], survivors, self.tokens, self.band).value > 0:
                    losses[side] = survivors
        return Estimate(losses, self.tokens, self.band).gain(0, 1, ALPHA, seeds)

    @property
    def hedged(self) -> bool:
        """Whether a win would rest on which side has been seen to diverge."""
        plain = self._judge(self._gain(hopeful=False))
        hopeful = self._judge(self._gain(hopeful=True))
        return plain in ("better", "worse") and hopeful != plain

    def gain(self, seeds: int = 1) -> Gain | None:
        """With `seeds`, it is what to expect of the bounds once each side has that many."""
        return self._gain(self.hedged, seeds)

    @property
    def words_are_the_limit(self) -> bool:
        """Whether all the seeds that are left would hardly narrow the interval."""
        now = self.gain()
        then = self.gain(MOST_SEEDS)
        return bool(now and then and now.high - now.low < 1.1 * (then.high - then.low))

    def outcome(self) -> Outcome:
        if self.rate_runs:
            return "undecided"
        if self.challenger.diverged:  # at its best rate, and so at every rate
            return "worse"
        outcome = self._judge(self.gain()) if self.champion else "first"
        return "undecided" if self.hedged and outcome != "same" else outcome

    def _judge(self, found: Gain | None) -> Outcome:
        if found and max(found.low, -found.high) > self.band.lower:
            return "better" if found.value > 0 else "worse"
        return "same" if found and self.band.is_negligible(found) else "undecided"


def challenge(look: Callable[[], Duel]) -> Search:
    """Go on from a first run of the challenger."""
    seeds, rate = 0, None
    while True:
        duel = look()
        if wanted := duel.rate_runs:
            yield Batch("Finding its best lr", wanted)
            continue
        challenger = duel.challenger
        if challenger.rate != rate:  # the best one may diverge on a later seed
            seeds, rate = 0, challenger.rate
        decided = challenger.diverged or (seeds and duel.outcome() != "undecided")
        if decided or (seeds > RUNGS[0] and duel.words_are_the_limit) or seeds == MOST_SEEDS:
            return
        seeds = next(rung for rung in RUNGS if rung > seeds)
        new = range(duel.fresh, duel.fresh + seeds)
        cliff = challenger.cliff if duel.champion else None
        yield Batch(
            "Adding seeds that have had no part in any choice",
            _on_seeds([challenger, cliff], new),
            wanted_of_champion=_on_seeds([duel.champion, duel.champion_cliff], new),
        )


def _on_seeds(options: list[Candidate | None], seeds: range) -> list[Flat]:
    return [option.values | {"seed": seed} for seed in seeds for option in options if option]
