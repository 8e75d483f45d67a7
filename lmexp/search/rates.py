"""The runs that find each configuration's best learning rate, so that comparisons are fair.

The walk goes downhill in factors of two. docs/method.md explains it under "Fair rates".
"""

from lmexp.settings.values import Flat
from lmexp.stats import Band, Candidate, Evidence, Ranking
from lmexp.stats.candidates import LOWEST_RATE
from lmexp.stats.ranking import FAR
from lmexp.stats.rate_curve import rounded

HIGHEST_RATE = 1e3
STEEP = 4  # times ε; where a factor of two gains this much, the best rate is still far off
LEAP = 8  # the factor by which the rate falls when a step of two would tell nothing
CLIFF_SEEDS = (0, 1, 2)  # a rate is given up once it has diverged on all of these


def rate_runs(evidence: Evidence, band: Band) -> list[Flat]:
    """Return the runs that are needed next. The list is empty once every rate is found."""
    if evidence.rate_is_fixed:
        return []
    has_results = any(candidate.losses for candidate in evidence.candidates)
    ranking = Ranking(evidence, band) if has_results else None
    runs = []
    for candidate in evidence.candidates:
        if not candidate.rates:  # it has lr=auto, or the rate is itself the question
            continue
        if ranking and ranking.hopeless(candidate):
            continue
        if not candidate.losses:
            runs += _after_divergence(candidate)
        elif not candidate.rate_found:
            runs += _runs_at(candidate, _next_rates(candidate, evidence, band))
        elif ranking and ranking.gives_up.get(candidate, 0) > FAR * band.eps:
            runs += _try_far_lower(candidate, evidence)
        else:
            runs += _retry_cliff(candidate) or _break_tie(candidate, evidence, band)
    return runs


def _runs_at(candidate: Candidate, rates: list[float]) -> list[Flat]:
    """Return the candidate's runs at these rates.

    A new rate gets the same seeds as the rate that it is to beat.
    """
    runs = []
    for rate in map(rounded, rates):
        if LOWEST_RATE / LEAP < rate < HIGHEST_RATE:
            runs += [candidate.values | {"lr": rate, "seed": seed} for seed in candidate.seeds]
    return runs


def _after_divergence(candidate: Candidate) -> list[Flat]:
    """Every run so far has diverged. Either the rate or the seed is to blame, so change each."""
    if candidate.rate_found:
        return []
    lowest = candidate.rates[min(candidate.rates)]
    runs = _runs_at(lowest, [min(candidate.rates) / LEAP])
    if len(lowest.seeds) == 1:
        runs.append(lowest.values | {"seed": _second_seed(lowest)})
    return runs


def _second_seed(candidate: Candidate) -> int:
    return 1 if candidate.seeds[0] == 0 else 0


def _next_rates(candidate: Candidate, evidence: Evidence, band: Band) -> list[float]:
    """Return the next steps of the walk, for a candidate whose rate is not yet found."""
    assert candidate.rate  # only a candidate with a rate has `rates`
    if len(candidate.rates) == 1:
        leader = _leader(candidate, evidence)
        if leader is not candidate and not leader.rate_found:
            return []  # its turn comes when the leader's rate is found
        if leader.rate and leader.rate != candidate.rate:
            return [leader.rate]
    lower, higher = candidate.neighbours()
    rates = []
    if not lower:
        rates.append(candidate.rate / _stride(candidate, higher, evidence, band))
    if not higher:
        rates.append(candidate.rate * _stride(candidate, lower, evidence, band))
    return rates


def _leader(candidate: Candidate, evidence: Evidence) -> Candidate:
    """Among those that differ from it only in size, return the one whose walk is furthest on."""
    similar = [
        other
        for other in evidence.candidates
        if other.losses and other.rates and evidence.differ_only_in_size(other, candidate)
    ]

    def backwardness(other: Candidate) -> tuple[bool, bool, float]:
        return not other.rate_found, len(other.rates) == 1, other.total()

    return min(similar, key=backwardness)


def _stride(candidate: Candidate, behind: float | None, evidence: Evidence, band: Band) -> int:
    """Return the factor of the next step. `behind` is the rate that the walk has come from."""
    if behind and candidate.at_edge and _lead(candidate, behind, evidence) > STEEP * band.eps:
        return 4
    return 2


def _lead(candidate: Candidate, rate: float, evidence: Evidence) -> float:
    """Return how far its best rate is ahead of another rate, on the seeds that the other has."""
    at_best = candidate.rates[candidate.rate or 0]
    at_other = candidate.rates[rate]
    return (at_other.total() - at_best.total(at_other.seeds)) / evidence.tokens.sum()


def _try_far_lower(candidate: Candidate, evidence: Evidence) -> list[Flat]:
    """Return runs at a far lower rate, for a candidate that is far behind.

    Rates that are much too high can all do about as badly, and so hide the best one.
    """
    if not candidate.rate or not evidence.choices:
        return []
    already_tried = min(candidate.rates) <= candidate.rate / (LEAP - 1)
    if already_tried:
        return []
    return _runs_at(candidate, [candidate.rate / LEAP])


def _retry_cliff(candidate: Candidate) -> list[Flat]:
    """The next higher rate may have diverged by bad luck, so it gets another seed."""
    cliff = candidate.cliff
    if not cliff or cliff.losses:
        return []
    untried = [seed for seed in CLIFF_SEEDS if seed not in cliff.seeds]
    return [candidate.values | {"lr": cliff.rate, "seed": seed} for seed in untried[:1]]


def _break_tie(candidate: Candidate, evidence: Evidence, band: Band) -> list[Flat]:
    """One seed cannot tell apart rates whose losses are within ε, so they get a second."""
    if not candidate.rate or len(candidate.seeds) > 1:
        return []
    neighbours = [rate for rate in candidate.neighbours() if rate]
    close = [rate for rate in neighbours if _lead(candidate, rate, evidence) < band.eps]
    if not close:
        return []
    seed = _second_seed(candidate)
    return [candidate.values | {"lr": rate, "seed": seed} for rate in [candidate.rate, *close]]
