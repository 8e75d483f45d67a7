"""settle=true: run what the answer lacks, until it is settled. It decides from the evidence alone,
so the same command finds the same batches in the store and goes on after them."""

import math
from collections.abc import Callable, Iterable
from itertools import count, islice

from lmexp.search.batches import Batch, Search
from lmexp.settings.fields import Flat, Value
from lmexp.store.records import Stage
from lmexp.terminal import label, listed
from lmexp.verdicts.advice import MOST_SEEDS, Advice, Candidate, Evidence

RUNGS = (2, 3, 5, 8, 12, MOST_SEEDS)  # the numbers of seeds that a configuration passes through
FOLDS, LONGER, CHECK_SEEDS = 5, 4, 2
Look = Callable[[Stage], Evidence | None]  # None when more runs could not settle anything


def settle(look: Look, eps: float, settings: Callable[[Flat], Flat]) -> Search:
    """Goes on from a grid that has been run. `settings` gives all of a configuration's."""
    stage: Stage = "grid"
    extra: Flat = {}
    while evidence := look(stage):
        advice = Advice(evidence, eps)
        own = settings(advice.choice.values)
        if batch := _wider_rates(advice) or _larger_sizes(advice) or _more_seeds(advice):
            yield Batch(batch.why, [values | extra for values in batch.wanted], stage)
        elif advice.doubts and own["data.folds"] == 1 and not extra:
            stage, extra = "folds", {"data.folds": FOLDS}
            live = [c for c in advice.field if advice.low(c) < 1.5 * eps]
            wanted = _seeded(dict.fromkeys([*live, *_neighbours(advice)]), 1, advice)
            why = f"The validation words are the limit, so cross-validating over {FOLDS} folds"
            yield Batch(why, [values | extra for values in wanted], stage)
        else:
            if advice.settled and not {"steps", "data.fraction"} & advice.choice.values.keys():
                yield _check(advice, settings)
            return


def _seeds(advice: Advice) -> Iterable[Value]:
    """Those in use first, so that configurations share their batches."""
    used = dict.fromkeys(s for c in advice.evidence.candidates for s in [*c.losses, *c.diverged])
    yield from used
    yield from (seed for seed in count() if seed not in used)


def _seeded(candidates: Iterable[Candidate], seeds: int, advice: Advice) -> list[Flat]:
    return [c.values | {"seed": s} for c in candidates for s in islice(_seeds(advice), seeds)]


def _new(advice: Advice, why: str, wanted: Iterable[Flat]) -> Batch | None:
    seed, fresh = next(iter(_seeds(advice))), list[Flat]()
    for values in wanted:
        if values not in advice.evidence.tried and values not in fresh:
            fresh.append(values)
    return Batch(why, [values | {"seed": seed} for values in fresh]) if fresh else None


def _numbers(configurations: Iterable[Flat], key: str) -> list[float]:
    return sorted({v for values in configurations if isinstance(v := values.get(key), int | float)})


def _without(values: Flat, key: str) -> Flat:
    return {name: value for name, value in values.items() if name != key}


def _wider_rates(advice: Advice) -> Batch | None:
    """Each configuration deserves its own best rate, or a cheap one could lose for lack of it."""
    wanted = []
    for candidate in advice.field:
        others, rate = _without(candidate.values, "lr"), candidate.values.get("lr")
        rates = _numbers((v for v in advice.evidence.tried if _without(v, "lr") == others), "lr")
        if len(rates) < 2 or rate not in (rates[0], rates[-1]):
            continue
        line = [c for c in advice.field if _without(c.values, "lr") == others]
        if candidate is min(line, key=advice.nll.__getitem__):
            edge, inner = rates[:2] if rate == rates[0] else (rates[-1], rates[-2])
            factor = min(max(edge / inner, inner / edge, 1.5), 3)
            beyond = edge * factor if edge > inner else edge / factor
            wanted.append(candidate.values | {"lr": float(f"{beyond:.2g}")})
    rates = _numbers(wanted, "lr")
    why = f"The best lr is at the grid's edge, so trying {listed(rates or [''])}"
    return _new(advice, why, wanted)


def _larger_sizes(advice: Advice) -> Batch | None:
    for key in advice.gaining:
        family = advice.choice.values.get("model")
        alike = [c.values for c in advice.evidence.candidates if c.values.get("model") == family]
        *smaller, largest = _numbers(
            (v for v in advice.evidence.tried if v.get("model") == family), key
        )
        ratio = largest / smaller[-1] if smaller and smaller[-1] > 0 else 2
        larger = max(math.ceil(largest * min(max(ratio, 1.5), 2)), int(largest) + 1)
        why = f"{key}={largest} is still gaining, so trying {larger}"
        return _new(advice, why, (v | {key: larger} for v in alike if v[key] == largest))
    return None


def _more_seeds(advice: Advice) -> Batch | None:
    # With no spread to go by, no other comparison can be called doubtful yet.
    targets = dict.fromkeys([advice.choice, advice.best], RUNGS[1]) if advice.one_seed else {}
    for doubt in advice.doubts if not targets else ():
        fewest = min(len(candidate.losses) for candidate in doubt.pair)
        if fewest < RUNGS[1] or (doubt.seeds_would_help and fewest < MOST_SEEDS):
            rung = next(rung for rung in RUNGS if rung > fewest)
            targets |= {c: max(rung, targets.get(c, 0)) for c in doubt.pair}
    wanted, names = [], []
    for candidate, target in targets.items():
        done = [*candidate.losses, *candidate.diverged]
        unused = (seed for seed in _seeds(advice) if seed not in done)
        if fresh := list(islice(unused, max(0, target - len(done)))):
            wanted += [candidate.values | {"seed": seed} for seed in fresh]
            names.append(label(candidate.values))
    if not wanted:
        return None
    which = listed(names) if len(names) < 3 else f"{len(names)} configurations"
    return Batch(f"Chance could change the answer, so adding seeds to {which}", wanted)


def _neighbours(advice: Advice) -> list[Candidate]:
    """For each key, the next value on either side, or the best other choice."""
    found = []
    for key, value in advice.choice.values.items():
        line = advice.line(key)
        numbers = _numbers((candidate.values for candidate in line), key)
        if isinstance(value, int | float) and numbers:
            beside = [n for n in numbers if n < value][-1:] + [n for n in numbers if n > value][:1]
            found += [candidate for candidate in line if candidate.values[key] in beside]
        else:
            found += sorted(line, key=advice.nll.__getitem__)[:1]
    return found


def _check(advice: Advice, settings: Callable[[Flat], Flat]) -> Batch:
    candidates = dict.fromkeys([advice.choice, advice.best, *_neighbours(advice)])
    wanted = _seeded(candidates, CHECK_SEEDS, advice)
    longer = [values | {"steps": LONGER * int(settings(values)["steps"] or 0)} for values in wanted]
    return Batch(f"Settled, so checking it at {LONGER} times the steps", longer, "check")
