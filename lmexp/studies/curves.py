"""From a sweep to its curves: which runs are compared with which, and at what settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from lmexp.settings.spec import Flat, Value
from lmexp.stats.estimator import Band
from lmexp.stats.plateau import Judgement
from lmexp.stats.recommendation import Candidate, best_of, without
from lmexp.store.records import Run
from lmexp.studies.study import FRACTION, Answer, Entry, Study, answer, grouped, names_data, trained

TUNED = ("lr", "weight_decay")


@dataclass
class Line:
    """The judgement of one key, with every other varied key tuned or held at `fixed`."""

    key: str
    fixed: Flat
    tuned: list[str]
    judgement: Judgement
    entries: list[Entry]
    runs: list[Run]  # those that the judgement rests on
    edges: list[tuple[Value, Flat]]  # values whose best tuned setting is the grid's first or last
    settled: bool  # the sweep's answer is, and lies on this line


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


def lines(study: Study, key: str, band: Band) -> Iterator[Line]:
    tuned = [other for other in study.keys if other in TUNED and other != key]
    held = [other for other in study.keys if other not in (key, *tuned)]
    for part in (part for part in study.by_data() if part.trained):
        whole, tokens = answer(part, band.eps), part.tokens(part.best())
        groups = grouped([entry for entry in part.entries if key in entry.values], held)
        # A model that lacks one of the held keys is on the line for each of its values.
        lacking = [(own, some) for own, some in groups if len(own) < len(held)]
        for fixed, some in groups:
            entries = [e for own, more in lacking if own.items() < fixed.items() for e in more]
            entries += some
            if trained(entries) and len(tokens) > 1 and len(grouped(entries, [key])) > 1:
                yield _line(whole, key, fixed, tuned, entries)


def _line(whole: Answer, key: str, fixed: Flat, tuned: list[str], entries: list[Entry]) -> Line:
    study, ranking = whole.study.at("grid"), whole.ranking
    by_value = {values[key]: some for values, some in grouped(entries, [key])}
    if all(isinstance(value, int | float) for value in by_value):
        by_value = dict(sorted(by_value.items()))
    options = {value: study.candidates(some) for value, some in by_value.items()}
    line = {v: best_of(own) if own else Candidate({}, (0, 0), {}) for v, own in options.items()}
    ordered, tokens = key in (*study.sizes, FRACTION), study.tokens(study.best())
    usual = ranking.estimate.usual if whole.study.stage == "grid" else None
    judgement = Judgement(line, tokens, ranking.band, ordered, usual)

    runs, edges, ours = list[Run](), list[tuple[Value, Flat]](), ranking.choice.values
    settled = False
    for point in (point for point in judgement.points if point.seeds):
        chosen = line[point.value]
        own = trained(chosen.entries)
        runs += own
        point.train_nll = fmean(run.metrics.train_nll or 0 for run in own)
        point.tuned = [{name: chosen.values[name] for name in tuned}] if tuned else []
        for name in tuned:
            grid = [v for o in options[point.value] if isinstance(v := o.values[name], float)]
            if chosen.values[name] in {min(grid, default=0), max(grid, default=0)} - {0}:
                edges.append((point.value, {name: chosen.values[name]}))
        recommended = without(chosen.values, *tuned) == without(ours, *tuned)
        settled |= recommended and whole.settled
        if ordered and recommended and whole.settled:
            judgement.settle_on(point)
    return Line(key, fixed, tuned, judgement, entries, runs, edges, settled)
