"""The choice of each configuration's best rate."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lmexp.stats.candidates import Candidate, grouped_without
from lmexp.stats.estimator import Losses

Chooser = Callable[[Sequence[Candidate]], Candidate]


def best_of(options: Sequence[Candidate]) -> Candidate:
    """The best of one configuration's rates, with losses that the choice does not flatter: those of
    seeds that had no part in it, or else on words that had none."""
    # A rate that survives on one seed in three must not win on that seed's luck.
    most = max((bool(o.losses), -len(o.diverged), len(o.losses)) for o in options)
    leaders = [o for o in options if (bool(o.losses), -len(o.diverged), len(o.losses)) == most]
    best = min(leaders, key=Candidate.total)
    others = {seed for option in options if option is not best for seed in option.seeds}
    losses: Losses = {seed: row for seed, row in best.losses.items() if seed not in others}
    if len(losses) < 2:
        losses = _cross_fit(leaders) or best.losses
    spent = [seed for seed in best.seeds if seed in others]
    return replace(best, losses=losses, rates=_by_rate(options, best), tuning_seeds=spent)


def best_by_seeds(options: Sequence[Candidate]) -> Candidate:
    """The same where a run has only a score: each seed is scored at the rate that the others
    choose."""
    best, losses = min(options, key=Candidate.total), {}
    for seed in best.losses:
        able = [option for option in options if seed in option.losses and len(option.losses) > 1]
        chosen = min(able or [best], key=lambda option: option.total(option.losses.keys() - {seed}))
        losses[seed] = (chosen if len(best.losses) > 1 else best).losses[seed]
    return replace(best, losses=losses, rates=_by_rate(options, best))


def _by_rate(options: Sequence[Candidate], best: Candidate) -> dict[float, Candidate]:
    """None if the best has lr=auto, which finds its own."""
    return {option.rate: option for option in options if option.rate and best.rate}


def _cross_fit(options: Sequence[Candidate]) -> Losses:
    """Each half of the words is scored by the option that did best on the other half."""
    even, odd = slice(0, None, 2), slice(1, None, 2)
    if len(options) < 2 or len(next(iter(options[0].losses.values()), ())) < 2:
        return {}
    for_odd = min(options, key=lambda option: option.total(words=even)).losses
    for_even = min(options, key=lambda option: option.total(words=odd)).losses
    mixed = {seed: row.copy() for seed, row in for_even.items() if seed in for_odd}
    for seed, row in mixed.items():
        row[odd] = for_odd[seed][odd]
    return mixed


def at_own_rates(options: Sequence[Candidate], choose: Chooser = best_of) -> list[Candidate]:
    """If only the rate varies, it is the question, and each stays a candidate."""
    groups = grouped_without(options, "lr")
    if len(groups) != 1:
        return [choose(group) for group in groups]
    best = min(options, key=lambda option: (bool(option.diverged), option.total()))
    return [replace(choose([o]), rates=_by_rate(options, o) if o is best else {}) for o in options]
