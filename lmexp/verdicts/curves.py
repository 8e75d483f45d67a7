"""From a sweep to its curves: which runs are compared with which, and at what settings."""

import math
from dataclasses import dataclass
from statistics import fmean

from lmexp.errors import LmexpError
from lmexp.settings.fields import Flat, Value
from lmexp.store.records import Run
from lmexp.verdicts import rules
from lmexp.verdicts.statistics import Losses, cross_fit
from lmexp.verdicts.study import FRACTION, Entry, Study, grouped, names_data, trained

TUNED = ("lr", "weight_decay")


@dataclass
class Line:
    """The judgement of one key, with every other varied key tuned or held at `fixed`."""

    key: str
    fixed: Flat
    tuned: list[str]
    ordered: bool
    judgement: rules.Judgement
    entries: list[Entry]
    runs: list[Run]  # those that the judgement rests on
    edges: list[tuple[Value, Flat]]  # values whose best tuned setting is the grid's first or last


@dataclass
class _Tuning:
    """One value at its own best settings."""

    losses: Losses
    settings: list[Flat]
    runs: list[Run]
    diverged: int


def check_eps(eps: float) -> float:
    if not 0 < eps < math.inf:
        raise LmexpError(f"eps={eps} is not valid. Give a gain above 0, in nats, such as 0.01.")
    return eps


def judged_keys(study: Study) -> list[str]:
    """The keys that a sweep asks about. A tuned key is one only when nothing else varies."""
    if not study.trained or study.sweep.kind == "tune":
        return []
    keys = [key for key in study.keys if not names_data(key) and key != "task"]
    return [key for key in keys if key not in TUNED] or keys


def linked(study: Study, key: str) -> list[str]:
    """The settings that follow `key`, as n_hidden does after n_hidden=${emb_dim}."""
    if key in ("model", "experiment", "optimizer", "schedule"):  # each is a choice of several
        return []
    found: dict[str, None] = {}
    for _, line in grouped(study.entries, [other for other in study.sweep.keys if other != key]):
        settings = [entry.run.settings for entry in line if entry.run]
        for own in settings:
            found |= {name: None for name, value in own.items() if value != settings[0].get(name)}
    return [name for name in found if name != key]


def lines(study: Study, key: str, eps: float) -> list[Line]:
    check_eps(eps)
    tuned = [other for other in study.keys if other in TUNED and other != key]
    held = [other for other in study.keys if other not in (key, *tuned)]
    groups = grouped([entry for entry in study.entries if key in entry.values], held)
    # A model that lacks one of the held keys is on the line for each of its values.
    lacking = [(own, some) for own, some in groups if len(own) < len(held)]
    found = []
    for fixed, some in groups:
        entries = [e for own, other in lacking if own.items() < fixed.items() for e in other] + some
        runs = trained(entries)
        comparable = len({run.scored_on for run in runs}) == 1 and len(study.tokens(runs[0])) > 1
        if comparable and len(grouped(entries, [key])) > 1:
            found.append(_line(study, key, eps, fixed, tuned, entries))
    return found


def _line(
    study: Study, key: str, eps: float, fixed: Flat, tuned: list[str], entries: list[Entry]
) -> Line:
    by_value = {values[key]: some for values, some in grouped(entries, [key])}
    if all(isinstance(value, int | float) for value in by_value):
        by_value = dict(sorted(by_value.items()))
    tunings = {value: _tune(study, some, tuned) for value, some in by_value.items()}
    # The seeds that survive flatter a value that diverges, so it is not judged by them.
    any_stable = any(tuning.runs and not tuning.diverged for tuning in tunings.values())
    judged = {v: t for v, t in tunings.items() if not (t.diverged and any_stable)}
    losses = {value: judged[value].losses if value in judged else {} for value in tunings}
    runs = [run for tuning in judged.values() for run in tuning.runs]
    ordered, tokens = key in (*study.sizes, FRACTION), study.tokens(runs[0])
    judgement = rules.ordered(losses, tokens, eps) if ordered else rules.unordered(losses, tokens)

    edges = []
    for point in judgement.points:
        tuning = tunings[point.value]
        point.tuned, point.diverged = tuning.settings, tuning.diverged
        if point.seeds:
            point.train_nll = fmean(run.metrics.train_nll or 0 for run in tuning.runs)
            edges += [(point.value, at) for at in _edges(by_value[point.value], point.tuned)]
        if not ordered and point.value not in judged:
            point.verdict = "worse"
    if not ordered and len(judged) == 1:
        next(point for point in judgement.points if point.seeds).verdict = "best"
    return Line(key, fixed, tuned, ordered, judgement, entries, runs, edges)


def _edges(entries: list[Entry], chosen: list[Flat]) -> list[Flat]:
    found: list[Flat] = []
    for name in chosen[0] if chosen else ():
        grid = {v for entry in entries if isinstance(v := entry.values[name], float)}
        ends = {min(grid, default=0), max(grid, default=0)} - {0}  # nothing lies below no decay
        if at_edge := ends.intersection(settings[name] for settings in chosen):
            found.append({name: min(at_edge)})
    return found


def _tune(study: Study, entries: list[Entry], tuned: list[str]) -> _Tuning:
    def diverged(some: list[Entry]) -> int:
        return sum(entry.status == "diverged" for entry in some)

    def merit(some: list[Entry]) -> tuple[int, int]:
        return -diverged(some), len(trained(some))

    options = [(settings, some) for settings, some in grouped(entries, tuned) if trained(some)]
    if not options:
        return _Tuning({}, [], [], min(diverged(some) for _, some in grouped(entries, tuned)))
    # A rate that survives on one seed in three must not win on that seed's luck.
    most = max(merit(some) for _, some in options)
    options = [(settings, some) for settings, some in options if merit(some) == most]
    losses, numbers = cross_fit({i: study.losses(trained(o[1])) for i, o in enumerate(options)})
    chosen = [options[number] for number in dict.fromkeys(numbers)]
    runs = [run for _, some in chosen for run in trained(some)]
    return _Tuning(losses, [settings for settings, _ in chosen if tuned], runs, -most[0])
