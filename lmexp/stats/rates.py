"""The choice of each configuration's best rate, and a score that the choice does not flatter.

An *option* is a configuration at one of the rates that were tried.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lmexp.settings.values import Value
from lmexp.stats.candidates import NEIGHBOURLY, Candidate, grouped_without
from lmexp.stats.estimator import Losses

Chooser = Callable[[Sequence[Candidate]], Candidate]

TUNED = ("lr", "weight_decay")  # each value of another key is judged at its own best of these
MOST_TURNS = 10  # of leaving seeds out; a turn for each of thousands would take hours
EVEN_WORDS = slice(0, None, 2)
ODD_WORDS = slice(1, None, 2)


def best_of(options: Sequence[Candidate]) -> Candidate:
    """Choose the best of one configuration's rates.

    It is scored on the seeds that had no part in the choice, if it has two. Otherwise it is scored
    on the words that had none.
    """
    eligible = _most_stable(options)
    best = _winner(eligible)

    rival_seeds = {seed for option in options if option is not best for seed in option.seeds}
    tuning_seeds = [seed for seed in best.seeds if seed in rival_seeds]
    losses: Losses = {seed: row for seed, row in best.losses.items() if seed not in rival_seeds}
    if len(losses) < 2:
        losses = _cross_fit(eligible, best) or best.losses
    # A doomed seed counts against the configuration, even if it was never run at the best rate.
    diverged = list(dict.fromkeys([*best.diverged, *_doomed_seeds(options)]))
    rates = _by_rate(options, best)
    return replace(best, losses=losses, diverged=diverged, rates=rates, tuning_seeds=tuning_seeds)


def _most_stable(options: Sequence[Candidate]) -> list[Candidate]:
    """Keep the options that have a result, and that diverged on the fewest seeds.

    A rate that survives on one seed in three must not win on that seed's luck.
    """
    doomed = _doomed_seeds(options)

    def divergences(option: Candidate) -> int:
        return sum(seed not in doomed for seed in option.diverged)

    scored = [option for option in options if option.losses] or options
    fewest = min(map(divergences, scored))
    return [option for option in scored if divergences(option) == fewest]


def _doomed_seeds(options: Sequence[Candidate]) -> set[Value]:
    """Find the seeds that diverge whatever the rate, and so say nothing of which rate is best.

    Such a seed has never finished, not even at a rate far below one at which another seed did.
    """
    finished = {seed for option in options for seed in option.losses}
    highest_to_finish = max((option.rate or 0 for option in options if option.losses), default=0)
    doomed: set[Value] = set()
    for option in options:
        if option.rate and option.rate * NEIGHBOURLY < highest_to_finish:
            doomed |= set(option.diverged) - finished
    return doomed


def _winner(options: Sequence[Candidate]) -> Candidate:
    """Find the option with the lowest loss, comparing each pair on the seeds that it shares.

    Such comparisons can go in a circle. So to win, an option must beat all that have more seeds.
    """
    most_seeds_first = sorted(options, key=lambda option: len(option.losses), reverse=True)
    seed_counts = [len(option.losses) for option in most_seeds_first]
    winner = most_seeds_first[0]
    for option in most_seeds_first[1:]:
        if not _beats(option, winner):
            continue
        with_more_seeds = most_seeds_first[: seed_counts.index(len(option.losses))]
        if all(_beats(option, other) for other in with_more_seeds):
            winner = option
    return winner


def _beats(a: Candidate, b: Candidate) -> bool:
    """Say whether A has the lower loss on the seeds that both have, or on all if there are none."""
    shared = [seed for seed in a.losses if seed in b.losses]
    return a.total(shared) < b.total(shared)


def _cross_fit(options: Sequence[Candidate], best: Candidate) -> Losses:
    """Score each half of the words by the option that did best on the other half.

    The options that have all of the best one's seeds take part, on those seeds. The result is empty
    if there is no choice to make, or there are no two halves.
    """
    seeds = best.losses.keys()
    rivals = [option for option in options if option.losses.keys() >= seeds]
    if len(rivals) < 2 or not seeds:
        return {}
    words = len(next(iter(best.losses.values())))
    if words < 2:
        return {}
    best_on_even = min(rivals, key=lambda option: option.total(seeds, EVEN_WORDS))
    best_on_odd = min(rivals, key=lambda option: option.total(seeds, ODD_WORDS))
    mixed = {}
    for seed in seeds:
        mixed[seed] = best_on_odd.losses[seed].copy()
        mixed[seed][ODD_WORDS] = best_on_even.losses[seed][ODD_WORDS]
    return mixed


def best_by_seeds(options: Sequence[Candidate]) -> Candidate:
    """Choose the best of one configuration's rates, where a run has only a score and no words.

    Each seed is scored at the rate that the other seeds choose. Many seeds take turns in groups.
    """
    if len(options) == 1:
        return replace(options[0], rates=_by_rate(options, options[0]))
    eligible = _most_stable(options)
    best = _winner(eligible)
    losses = dict(best.losses)
    seeds = list(losses)
    if len(seeds) > 1 and len(eligible) > 1:
        for first in range(min(len(seeds), MOST_TURNS)):
            held_out = set(seeds[first::MOST_TURNS])
            winner = _winner_without(held_out, eligible)
            losses |= {seed: winner.losses[seed] for seed in held_out}
    return replace(best, losses=losses, rates=_by_rate(options, best))


def _winner_without(seeds: set[Value], options: Sequence[Candidate]) -> Candidate:
    """Among the options that have these seeds and others, find the one that the others favour."""
    originals = {}
    for option in options:
        other_seeds = {seed: row for seed, row in option.losses.items() if seed not in seeds}
        if option.losses.keys() >= seeds and other_seeds:
            originals[replace(option, losses=other_seeds)] = option
    return originals[_winner(list(originals))]


def _by_rate(options: Sequence[Candidate], best: Candidate) -> dict[float, Candidate]:
    if not best.rate:  # lr=auto finds its own rate, and so has no neighbours
        return {}
    doomed = _doomed_seeds(options)
    by_rate = {}
    for option in options:
        only_doomed = bool(option.diverged) and all(seed in doomed for seed in option.seeds)
        if option.rate and not only_doomed:  # with no other seed, the rate has not been tried
            by_rate[option.rate] = option
    return by_rate


def at_own_rates(options: Sequence[Candidate], choose: Chooser = best_of) -> list[Candidate]:
    """Return each configuration at its best rate, or every rate if nothing else varies."""
    configurations = grouped_without(options, "lr")
    if len(configurations) != 1:
        return [choose(rates) for rates in configurations]

    # The rate is the question, so each stays a candidate. Only the best has neighbours to find.
    best = _winner(_most_stable(options))
    candidates = []
    for option in options:
        rates = _by_rate(options, best) if option is best else {}
        candidates.append(replace(choose([option]), rates=rates))
    return candidates
