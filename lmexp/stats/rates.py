"""The choice of each configuration's best rate, and a score that the choice does not flatter.

An *option* is a configuration at one of the rates that were tried.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lmexp.settings.values import Value
from lmexp.stats.candidates import Candidate, grouped_without
from lmexp.stats.estimator import Losses

Chooser = Callable[[Sequence[Candidate]], Candidate]

TUNED = ("lr", "weight_decay")  # each value of another key is judged at its own best of these
EVEN_WORDS = slice(0, None, 2)
ODD_WORDS = slice(1, None, 2)


def best_of(options: Sequence[Candidate]) -> Candidate:
    """Choose the best of one configuration's rates.

    It is scored on the seeds that had no part in the choice, if it has two. Otherwise it is scored
    on the words that had none.
    """
    eligible = _most_reliable(options)
    best = min(eligible, key=Candidate.total)

    rival_seeds = {seed for option in options if option is not best for seed in option.seeds}
    tuning_seeds = [seed for seed in best.seeds if seed in rival_seeds]
    losses: Losses = {seed: row for seed, row in best.losses.items() if seed not in rival_seeds}
    if len(losses) < 2:
        losses = _cross_fit(eligible) or best.losses
    return replace(best, losses=losses, rates=_by_rate(options, best), tuning_seeds=tuning_seeds)


def _most_reliable(options: Sequence[Candidate]) -> list[Candidate]:
    """A rate that survives on one seed in three must not win on that seed's luck."""

    def reliability(option: Candidate) -> tuple[bool, int, int]:
        return bool(option.losses), -len(option.diverged), len(option.losses)

    most = max(map(reliability, options))
    return [option for option in options if reliability(option) == most]


def _cross_fit(options: Sequence[Candidate]) -> Losses:
    """Score each half of the words by the option that did best on the other half.

    The result is empty if there is no choice to make, or there are no two halves.
    """
    if len(options) < 2 or not options[0].losses:
        return {}
    words = len(next(iter(options[0].losses.values())))
    if words < 2:
        return {}
    best_on_even = min(options, key=lambda option: option.total(words=EVEN_WORDS))
    best_on_odd = min(options, key=lambda option: option.total(words=ODD_WORDS))
    mixed = {}
    for seed, row in best_on_odd.losses.items():
        if seed in best_on_even.losses:
            mixed[seed] = row.copy()
            mixed[seed][ODD_WORDS] = best_on_even.losses[seed][ODD_WORDS]
    return mixed


def best_by_seeds(options: Sequence[Candidate]) -> Candidate:
    """Choose the best of one configuration's rates, where a run has only a score and no words.

    Each seed is scored at the rate that the other seeds choose.
    """
    best = min(options, key=Candidate.total)
    losses = dict(best.losses)
    if len(losses) > 1:
        for seed in losses:
            losses[seed] = _best_without_seed(options, seed).losses[seed]
    return replace(best, losses=losses, rates=_by_rate(options, best))


def _best_without_seed(options: Sequence[Candidate], seed: Value) -> Candidate:
    """Among the options that have this seed and others, find the one that the others favour."""
    eligible = [option for option in options if seed in option.losses and len(option.losses) > 1]
    return min(eligible, key=lambda option: option.total(option.losses.keys() - {seed}))


def _by_rate(options: Sequence[Candidate], best: Candidate) -> dict[float, Candidate]:
    if not best.rate:  # lr=auto finds its own rate, and so has no neighbours
        return {}
    return {option.rate: option for option in options if option.rate}


def at_own_rates(options: Sequence[Candidate], choose: Chooser = best_of) -> list[Candidate]:
    """Return each configuration at its best rate, or every rate if nothing else varies."""
    configurations = grouped_without(options, "lr")
    if len(configurations) != 1:
        return [choose(rates) for rates in configurations]

    # The rate is the question, so each stays a candidate. Only the best has neighbours to find.
    best = min(options, key=lambda option: (bool(option.diverged), option.total()))
    candidates = []
    for option in options:
        rates = _by_rate(options, best) if option is best else {}
        candidates.append(replace(choose([option]), rates=rates))
    return candidates
