"""The searches that find rates and add seeds until an answer is sure: settle=true, and a challenge.
They decide from the evidence alone, so the same command finds the same batches in the store and
goes on after them."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

from lmexp.settings.values import Flat, Value
from lmexp.stats import Band, Candidate, Estimate, Evidence, Gain, Ranking, best_of, without
from lmexp.stats.candidates import LOWEST_RATE
from lmexp.stats.estimator import Array, Losses, gain
from lmexp.stats.ranking import FAR, MOST_SEEDS
from lmexp.store import Run, Stage
from lmexp.store.records import Outcome
from lmexp.wording import label, listed

HIGHEST_RATE = 1e3
STEEP = 0.04  # nats for a factor of two, at which the best rate is still far off


def rate_runs(evidence: Evidence, band: Band) -> list[Flat]:
    """Nothing, once all are found. A new rate gets the seeds of those that it is to beat."""
    ranking = Ranking(evidence, band) if any(c.losses for c in evidence.candidates) else None
    runs = []
    for ours in () if evidence.rate_is_fixed else (c for c in evidence.candidates if c.rates):
        if ranking and ranking.hopeless(ours):
            continue
        behind = ranking.gives_up.get(ours, 0) if ranking else 0
        if ours.rate_found:
            runs += _make_sure(ours, evidence, band, far=behind > FAR * band.eps)
        else:
            rates = (float(f"{rate:.3g}") for rate in _next_rates(ours, evidence))
            runs += _at(ours, [rate for rate in rates if LOWEST_RATE / 8 < rate < HIGHEST_RATE])
    return runs


def _at(ours: Candidate, rates: list[float]) -> list[Flat]:
    return [ours.values | {"lr": rate, "seed": seed} for rate in rates for seed in ours.seeds]


def _next_rates(ours: Candidate, evidence: Evidence) -> Iterator[float]:
    """Downhill in factors of two, from the rate of one like it if there is one."""
    if not ours.losses or not ours.rate:
        yield min(ours.rates) / 8
        return
    if len(ours.rates) == 1:
        kin = [
            c
            for c in evidence.candidates
            if c.losses and c.rates and evidence.differ_only_in_size(c, ours)
        ]
        leader = min(kin, key=lambda c: (not c.rate_found, len(c.rates) == 1, c.total()))
        if leader is not ours and not leader.rate_found:
            return  # its turn comes when the leader's is found
        if leader.rate and leader.rate != ours.rate:
            yield leader.rate
            return
    lower, higher = ours.neighbours()
    for missing, other, factor in [(not lower, higher, 1 / 2), (not higher, lower, 2)]:
        if missing:
            steep = other and ours.at_edge and _ahead(ours, other, evidence) > STEEP
            yield ours.rate * (factor**2 if steep else factor)


def _ahead(ours: Candidate, other: float, evidence: Evidence) -> float:
    """Of another rate, on that one's seeds."""
    theirs = ours.rates[other]
    return (theirs.total() - ours.rates[ours.rate or 0].total(theirs.seeds)) / evidence.tokens.sum()


def _make_sure(ours: Candidate, evidence: Evidence, band: Band, far: bool) -> list[Flat]:
    if not ours.rate or not ours.losses:
        return []
    if far:  # rates that are much too high can all do about as badly, and so hide the best
        untried = evidence.choices and min(ours.rates) > ours.rate / 7
        return _at(ours, [float(f"{ours.rate / 8:.3g}")] if untried else [])
    if (cliff := ours.cliff) and not cliff.losses and (left := {0, 1, 2} - {*cliff.seeds}):
        return [ours.values | {"lr": cliff.rate, "seed": min(left)}]  # it may have been bad luck
    close = [r for r in ours.neighbours() if r and _ahead(ours, r, evidence) < band.eps]
    if not close or len(ours.seeds) > 1:
        return []
    second = int(ours.seeds[0] == 0)  # one seed cannot tell these apart
    return [ours.values | {"lr": rate, "seed": second} for rate in [ours.rate, *close]]


@dataclass
class Batch:
    why: str
    wanted: list[Flat]  # each run's settings, beside those that the command holds fixed
    stage: Stage = "grid"


# Each batch is answered with its runs, in order.
Search = Generator[Batch, list[Run], None]


RUNGS = (2, 3, 5, 8, 12, MOST_SEEDS)  # the numbers of seeds that a configuration passes through
FOLDS, LONGER, CHECK_SEEDS = 5, 4, 2
Look = Callable[[Stage], Evidence | None]  # None when more runs could not settle anything


def settle(look: Look, band: Band, settings: Callable[[Flat], Flat]) -> Search:
    """Goes on from a grid that has been run. `settings` gives all of a configuration's."""
    stage: Stage = "grid"
    while evidence := look(stage):
        if stage == "grid" and (wanted := rate_runs(evidence, band)):
            yield Batch("Finding each one's best lr", wanted)
            continue
        if not any(candidate.losses for candidate in evidence.candidates):
            return
        ranking = Ranking(evidence, band)
        folds: Flat = {"data.folds": FOLDS}
        if batch := _larger_size(ranking) or _more_seeds(ranking):
            extra = folds if stage == "folds" else {}
            yield Batch(batch.why, [values | extra for values in batch.wanted], stage)
        elif ranking.doubts and stage == "grid" and can_fold(settings(ranking.choice.values)):
            stage = "folds"
            live = [c for c in ranking.contenders if ranking.gives_up_at_least(c)[0] < band.upper]
            wanted = _seeded([*live, *_neighbours(ranking)], 1, ranking)
            why = f"The validation words are the limit, so cross-validating over {FOLDS} folds"
            yield Batch(why, [values | folds for values in wanted], stage)
        else:
            if ranking.settled and not {"steps", "data.fraction"} & ranking.choice.values.keys():
                yield _check(ranking, settings)
            return


def lacking(evidence: Evidence, band: Band) -> list[Flat]:
    """The runs that `settle` would ask for next, for someone else to run."""
    ranking = Ranking(evidence, band)
    batches = filter(None, (_more_seeds(ranking), _larger_size(ranking)))
    return [run for batch in batches for run in batch.wanted] + rate_runs(evidence, band)


def can_fold(settings: Flat) -> bool:
    """Folds would pool a user's validation file, and validate on what a parent has trained on."""
    return settings["data.folds"] == 1 and not (settings["data.val_path"] or settings["init_from"])


def _seeds(ranking: Ranking) -> Iterator[Value]:
    """Those in use first, so that configurations share their batches."""
    used = dict.fromkeys(seed for c in ranking.evidence.candidates for seed in c.seeds)
    yield from used
    yield from (seed for seed in count() if seed not in used)


def _seeded(candidates: Iterable[Candidate], seeds: int, ranking: Ranking) -> list[Flat]:
    first = list(islice(_seeds(ranking), seeds))
    return [c.values | {"seed": seed} for c in dict.fromkeys(candidates) for seed in first]


def _numbers(configurations: Iterable[Flat], key: str) -> list[float]:
    return sorted({v for values in configurations if isinstance(v := values.get(key), int | float)})


def _larger_size(ranking: Ranking) -> Batch | None:
    if not ranking.gaining:
        return None
    key, evidence, model = ranking.gaining[0], ranking.evidence, ranking.choice.values.get("model")
    *smaller, largest = _numbers((v for v in evidence.tried if v.get("model") == model), key)
    ratio = largest / smaller[-1] if smaller and smaller[-1] > 0 else 2
    larger = max(math.ceil(largest * min(max(ratio, 1.5), 2)), int(largest) + 1)
    larger = min(larger, evidence.limits.get(key, larger))
    family = [c for c in evidence.candidates if c.values.get("model") == model]
    wanted = _seeded((c for c in family if c.values[key] == largest), 1, ranking)
    why = f"{key}={largest} is still gaining, so trying {larger}"
    return Batch(why, [values | {key: larger} for values in wanted])


def _targets(ranking: Ranking) -> dict[Candidate, int]:
    """How many seeds the configurations in doubt should have next."""
    if ranking.one_seed:  # with no spread to go by, no other comparison can be called doubtful
        return dict.fromkeys([ranking.choice, ranking.best], RUNGS[1])
    targets: dict[Candidate, int] = {}
    for doubt in ranking.doubts:
        pair = doubt.subject, doubt.rival
        fewest = min(len(candidate.losses) for candidate in pair)
        if fewest < RUNGS[1] or (doubt.seeds_would_help and fewest < MOST_SEEDS):
            rung = next(rung for rung in RUNGS if rung > fewest)
            targets |= {candidate: max(rung, targets.get(candidate, 0)) for candidate in pair}
    return targets


def _more_seeds(ranking: Ranking) -> Batch | None:
    wanted, names = [], []
    for candidate, target in _targets(ranking).items():
        have = candidate.seeds
        unused = (seed for seed in _seeds(ranking) if seed not in have)
        if fresh := list(islice(unused, max(0, target - len(have) + len(candidate.tuning_seeds)))):
            wanted += [candidate.values | {"seed": seed} for seed in fresh]
            names.append(label(without(candidate.values, "lr") or candidate.values))
    if not wanted:
        return None
    which = listed(names) if len(names) < 3 else f"{len(names)} configurations"
    return Batch(f"Chance could change the answer, so adding seeds to {which}", wanted)


def _neighbours(ranking: Ranking) -> list[Candidate]:
    """For each key, the next value on either side, or the best other choice."""
    found, ours = [], ranking.choice.values
    for key, value in (without(ours, "lr") or ours).items():
        line = ranking.line(key)
        numbers = _numbers((candidate.values for candidate in line), key)
        if isinstance(value, int | float) and numbers:
            beside = [n for n in numbers if n < value][-1:] + [n for n in numbers if n > value][:1]
            found += [candidate for candidate in line if candidate.values[key] in beside]
        else:
            found += line[:1]
    return found


def _check(ranking: Ranking, settings: Callable[[Flat], Flat]) -> Batch:
    wanted = _seeded([ranking.choice, ranking.best, *_neighbours(ranking)], CHECK_SEEDS, ranking)
    longer = [values | {"steps": LONGER * int(settings(values)["steps"] or 0)} for values in wanted]
    return Batch(f"Settled, so checking it at {LONGER} times the steps", longer, "check")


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
        return rate_runs(evidence, self.band)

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
                losses[side], survivors, self.tokens, self.band
            ).value > 0:
                losses[side] = survivors
        return Estimate(losses, self.tokens, self.band).gain(0, 1, ALPHA, seeds)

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
        return "same" if found and self.band.is_negligible(found) else "undecided"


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
