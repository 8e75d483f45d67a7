"""The runs that find each configuration's best learning rate."""

from collections.abc import Iterator

from lmexp.settings.spec import Flat
from lmexp.stats.estimator import Band
from lmexp.stats.recommendation import FAR, LOWEST_RATE, Candidate, Evidence, Ranking

HIGHEST_RATE = 1e3
STEEP = 0.04  # nats for a factor of two, at which the best rate is still far off


def wanted(evidence: Evidence, band: Band) -> list[Flat]:
    """Nothing, once all are found. A new rate gets the seeds of those that it is to beat."""
    ranking = Ranking(evidence, band) if any(c.losses for c in evidence.candidates) else None
    runs = []
    for ours in () if evidence.held else (c for c in evidence.candidates if c.rates):
        if ranking and ranking.hopeless(ours):
            continue
        behind = ranking.loss.get(ours, 0) if ranking else 0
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
        kin = [c for c in evidence.candidates if c.losses and c.rates and evidence.akin(c, ours)]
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
