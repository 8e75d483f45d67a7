"""The search of settle=true, which adds rates, sizes, seeds and folds until the answer is sure.

It decides from the evidence alone. So the same command finds the same batches in the store, and
goes on after them.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice

from lmexp.search.batch import Batch, Search
from lmexp.search.rates import rate_runs
from lmexp.settings.values import Flat, Value
from lmexp.stats import Band, Candidate, Evidence, Ranking, without
from lmexp.stats.ranking import MOST_SEEDS
from lmexp.store import Stage
from lmexp.wording import label, listed

RUNGS = (2, 3, 5, 8, 12, MOST_SEEDS)  # the numbers of seeds that a configuration passes through
ENOUGH_FOR_A_SPREAD = 3  # seeds
AFTER_DIVERGING = 5  # the most seeds for a configuration that has diverged on one
FOLDS = 5
LONGER = 4  # times the steps, in the final check
CHECK_SEEDS = 2

Look = Callable[[Stage], Evidence | None]  # it gives None when more runs could settle nothing
AllSettings = Callable[[Flat], Flat]  # from a configuration's varied settings to all of them


def settle(look: Look, band: Band, all_settings: AllSettings | None) -> Search:
    """Go on from a grid that has been run. Each turn asks for the first thing that is lacking.

    A script has no `all_settings`, since lmexp can neither fold its data nor make it train longer.
    """
    stage: Stage = "grid"
    while evidence := look(stage):
        for_rates = rate_runs(evidence, band) if stage == "grid" else []
        if for_rates:
            yield Batch("Finding each one's best lr", for_rates)
            continue
        if not any(candidate.losses for candidate in evidence.candidates):
            return
        ranking = Ranking(evidence, band)
        if ranking.choice.diverged:
            return  # every configuration does so on some seed, which no further run can undo
        batch = _larger_size(ranking) or _more_seeds(ranking)
        if stage == "grid":
            batch = batch or _seeds_that_diverged(ranking) or _fresh_seeds(ranking)
        if batch:
            yield _over_folds(batch) if stage == "folds" else batch
            continue
        if all_settings is None:
            return
        if ranking.set_aside or ranking.unlucky:
            return  # folds would leave those out, and so settle an answer that they may beat
        if ranking.doubts and stage == "grid" and can_fold(all_settings(ranking.choice.values)):
            stage = "folds"
            yield _over_folds(_still_in_the_race(ranking))
            continue
        varies_the_length = {"steps", "data.fraction"} & ranking.choice.values.keys()
        if ranking.settled and not varies_the_length:
            yield _longer_check(ranking, all_settings)
        return


def lacking(evidence: Evidence, band: Band) -> list[Flat]:
    """Return the runs that `settle` would ask for next, for someone else to run."""
    ranking = Ranking(evidence, band)
    runs = []
    for batch in (_more_seeds(ranking), _larger_size(ranking)):
        if batch:
            runs += batch.wanted
    return runs + rate_runs(evidence, band)


def can_fold(settings: Flat) -> bool:
    """Say whether a search may turn to cross-validation.

    Folds would pool a user's validation file, and validate on what a parent has trained on.
    """
    if settings["data.val_path"] or settings["init_from"]:
        return False
    return settings["data.folds"] == 1


def _seeds(ranking: Ranking) -> Iterator[Value]:
    """Yield the seeds in use first, so that configurations share their batches, then new ones."""
    in_use = dict.fromkeys(seed for c in ranking.evidence.candidates for seed in c.seeds)
    yield from in_use
    yield from (seed for seed in count() if seed not in in_use)


def _on_first_seeds(candidates: Iterable[Candidate], seeds: int, ranking: Ranking) -> list[Flat]:
    first_seeds = list(islice(_seeds(ranking), seeds))
    runs = []
    for candidate in dict.fromkeys(candidates):
        runs += [candidate.values | {"seed": seed} for seed in first_seeds]
    return runs


def _numbers(configurations: Iterable[Flat], key: str) -> list[float]:
    """Return the distinct numbers that these have for the key, in ascending order."""
    values = {configuration.get(key) for configuration in configurations}
    return sorted(value for value in values if isinstance(value, int | float))


def _larger_size(ranking: Ranking) -> Batch | None:
    """If the largest value of a size is still gaining, try one that is 1.5 to 2 times as large."""
    if not ranking.gaining:
        return None
    if ranking.set_aside:  # it may only seem to gain, because a smaller value diverged
        return None
    key = ranking.gaining[0]
    evidence = ranking.evidence
    model = ranking.choice.values.get("model")
    tried = [values for values in evidence.tried if values.get("model") == model]
    *smaller, largest = _numbers(tried, key)
    last_ratio = largest / smaller[-1] if smaller and smaller[-1] > 0 else 2
    ratio = min(max(last_ratio, 1.5), 2)
    larger = max(math.ceil(largest * ratio), int(largest) + 1)
    larger = min(larger, evidence.limits.get(key, larger))

    of_the_model = [c for c in evidence.candidates if c.values.get("model") == model]
    at_the_largest = [c for c in of_the_model if c.values[key] == largest]
    wanted = [values | {key: larger} for values in _on_first_seeds(at_the_largest, 1, ranking)]
    return Batch(f"{key}={largest} is still gaining, so trying {larger}", wanted)


def _seed_targets(ranking: Ranking) -> dict[Candidate, int]:
    """Return how many seeds each of the configurations in doubt should have next."""
    if ranking.one_seed:  # with no spread to go by, no other comparison can be called doubtful
        return dict.fromkeys([ranking.choice, ranking.best], ENOUGH_FOR_A_SPREAD)
    targets: dict[Candidate, int] = {}
    for doubt in ranking.doubts:
        pair = doubt.subject, doubt.rival
        fewest = min(len(candidate.losses) for candidate in pair)
        worth_more = doubt.seeds_would_help and fewest < MOST_SEEDS
        if fewest < ENOUGH_FOR_A_SPREAD or worth_more:
            next_rung = next(rung for rung in RUNGS if rung > fewest)
            for candidate in pair:
                targets[candidate] = max(next_rung, targets.get(candidate, 0))
    for candidate in ranking.set_aside:
        targets[candidate] = AFTER_DIVERGING if candidate.losses else 2
    return targets


def _more_seeds(ranking: Ranking) -> Batch | None:
    wanted = []
    names = []
    for candidate, target in _seed_targets(ranking).items():
        used = candidate.seeds
        counting = len(used) - len(candidate.tuning_seeds)  # those that chose its rate do not count
        unused = (seed for seed in _seeds(ranking) if seed not in used)
        new_seeds = list(islice(unused, max(0, target - counting)))
        if new_seeds:
            wanted += [candidate.values | {"seed": seed} for seed in new_seeds]
            names.append(label(without(candidate.values, "lr") or candidate.values))
    if not wanted:
        return None
    which = listed(names) if len(names) < 3 else f"{len(names)} configurations"
    return Batch(f"Chance could change the answer, so adding seeds to {which}", wanted)


def _seeds_that_diverged(ranking: Ranking) -> Batch | None:
    """Ask for the choice on the seeds that diverged at its other rates.

    Where a rate failed on only some seeds, those seeds may fail at the chosen rate too.
    """
    choice = ranking.choice
    seeds = []
    for option in choice.rates.values():
        if option.losses:
            seeds += [seed for seed in option.diverged if seed not in choice.seeds]
    if not seeds:
        return None
    wanted = [choice.values | {"seed": seed} for seed in dict.fromkeys(seeds)]
    return Batch("Trying the seeds that diverged at another rate", wanted)


def _fresh_seeds(ranking: Ranking) -> Batch | None:
    """Ask for the choice on seeds that had no part in choosing its rate.

    The seeds that chose a rate flatter it, so the answer must not rest on just two of those.
    """
    choice = ranking.choice
    fresh = [seed for seed in choice.seeds if seed not in choice.tuning_seeds]
    if len(fresh) >= 2 or len(choice.losses) >= ENOUGH_FOR_A_SPREAD or not choice.tuning_seeds:
        return None
    unused = (seed for seed in _seeds(ranking) if seed not in choice.seeds)
    wanted = [choice.values | {"seed": seed} for seed in islice(unused, 2 - len(fresh))]
    return Batch("Adding seeds that had no part in choosing the rate", wanted)


def _still_in_the_race(ranking: Ranking) -> Batch:
    """Return one run of each configuration that is not ruled out, or is next to the choice."""
    upper = ranking.band.upper
    not_ruled_out = [c for c in ranking.contenders if ranking.gives_up_at_least(c)[0] < upper]
    wanted = _on_first_seeds([*not_ruled_out, *_neighbours(ranking)], 1, ranking)
    why = f"The validation words are the limit, so cross-validating over {FOLDS} folds"
    return Batch(why, wanted)


def _over_folds(batch: Batch) -> Batch:
    wanted = [values | {"data.folds": FOLDS} for values in batch.wanted]
    return Batch(batch.why, wanted, "folds")


def _neighbours(ranking: Ranking) -> list[Candidate]:
    """For each key, return the next value on either side of the choice, or the best other one."""
    chosen = without(ranking.choice.values, "lr") or ranking.choice.values
    neighbours = []
    for key, value in chosen.items():
        line = ranking.line(key)
        numbers = _numbers((candidate.values for candidate in line), key)
        if isinstance(value, int | float) and numbers:
            below = [number for number in numbers if number < value]
            above = [number for number in numbers if number > value]
            beside = below[-1:] + above[:1]
            neighbours += [candidate for candidate in line if candidate.values[key] in beside]
        else:
            neighbours += line[:1]
    return neighbours


def _longer_check(ranking: Ranking, all_settings: AllSettings) -> Batch:
    candidates = [ranking.choice, ranking.best, *_neighbours(ranking)]
    wanted = []
    for values in _on_first_seeds(candidates, CHECK_SEEDS, ranking):
        steps = int(all_settings(values)["steps"] or 0)
        wanted.append(values | {"steps": LONGER * steps})
    return Batch(f"Checking the answer at {LONGER} times the steps", wanted, "check")
