"""settle=true: run what the answer lacks, until it is settled. It decides from the evidence alone,
so the same command finds the same batches in the store and goes on after them."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice

from lmexp.search import rates
from lmexp.settings.spec import Flat, Value
from lmexp.stats.estimator import Band
from lmexp.stats.recommendation import MOST_SEEDS, Candidate, Evidence, Ranking, without
from lmexp.store.records import Run, Stage
from lmexp.terminal import label, listed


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
        if stage == "grid" and (wanted := rates.wanted(evidence, band)):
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
            live = [c for c in ranking.field if ranking.low(c)[0] < band.upper]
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
    return [run for batch in batches for run in batch.wanted] + rates.wanted(evidence, band)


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
        if fresh := list(islice(unused, max(0, target - len(have) + len(candidate.spent)))):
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
