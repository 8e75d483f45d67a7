"""Where returns diminish in a sweep: a curve for each key, with what only its runs can tell."""

from functools import partial
from statistics import fmean
from typing import Any

from lmexp.errors import LmexpError
from lmexp.reporting import command_lines, scripts
from lmexp.reporting.certainty import doubt_of_divergence, doubt_of_rate
from lmexp.reporting.curve import Curve, judged
from lmexp.reporting.remarks import symptom
from lmexp.settings.values import Flat
from lmexp.stats import Candidate, best_of
from lmexp.stats.plateau import Judgement, Point, along
from lmexp.stats.rates import TUNED
from lmexp.store import Run, SweepKind
from lmexp.studies import FRACTION, Answer, Study, answers, trained
from lmexp.studies.effects import linked
from lmexp.studies.rises import cause_of_rise
from lmexp.studies.study import Entry, grouped, names_data
from lmexp.wording import counted, label, listed, literal

ONE_SEED = "one seed cannot show how much of this is chance"


def every_curve(study: Study, eps: float) -> dict[str, list[Curve]]:
    """Return the curves of each key that the sweep asks about."""
    if study.sweep.kind is SweepKind.TUNE:
        return {}  # no two of its trials differ in one key alone
    # The rate and the decay are a question only when nothing else varies.
    keys = [key for key in study.questions if key not in TUNED] or study.questions
    curves_by_key = {key: _curves(study, key, eps) for key in keys}
    return {key: key_curves for key, key_curves in curves_by_key.items() if key_curves}


def curves(study: Study, key: str, eps: float | None) -> list[Curve]:
    """Return a curve along `key` for each combination of the other keys, or say why none exists."""
    if key not in study.keys:
        raise _not_varied(study, key)
    if names_data(key):
        raise LmexpError(
            f"Runs on different data or splits cannot be compared, so {key} has no verdict."
        )
    key_curves = _curves(study, key, study.sweep.eps if eps is None else eps)
    if not key_curves:
        raise LmexpError(
            f"Sweep {study.sweep.id} has no trained runs that differ only in {key}, or too few "
            f"validation words to compare them. {' '.join(study.troubles())}"
        )
    return key_curves


def _not_varied(study: Study, key: str) -> LmexpError:
    for leader in study.keys:
        if key in linked(study, leader):
            return LmexpError(f"{key} moves with {leader} in this sweep, so ask about {leader}.")
    varied = ", ".join(study.keys) or "no setting"
    return LmexpError(
        f"Sweep {study.sweep.id} does not vary {key}. It varies {varied}; "
        "name another with --sweep."
    )


def _curves(study: Study, key: str, eps: float) -> list[Curve]:
    key_curves = []
    for word_list in study.by_data():
        if not word_list.trained:
            continue
        if not study.sweep.script and len(word_list.tokens(word_list.best())) < 2:
            continue
        answer = answers.answer(word_list, eps)
        for fixed, judgement in _judgements(study, word_list, key, answer):
            key_curves.append(_curve(study, key, fixed, judgement, answer))
    return key_curves


def _judgements(
    study: Study, word_list: Study, key: str, answer: Answer
) -> list[tuple[Flat, Judgement]]:
    """Judge the key on one of the study's word lists, in agreement with its recommendation."""
    tokens = word_list.tokens(word_list.best())
    band = answer.ranking.band
    # The curve is the grid's, so it cannot borrow the spread of a later stage.
    usual_spread = answer.ranking.estimate.usual if answer.study.stage == "grid" else None
    ordered = key in study.sizes or key == FRACTION
    judge = partial(Judgement, tokens=tokens, band=band, ordered=ordered, usual=usual_spread)
    judgements = list(along(key, _options(word_list), best_of, judge))
    if answer.settled:
        for _, judgement in judgements:
            judgement.agree_with(answer.ranking.choice)
    return judgements


def _options(study: Study) -> list[Candidate]:
    """Return a candidate for each configuration, so that one with no result leaves a gap."""
    options = []
    for values, entries in study.configurations:
        no_result = Candidate(values, cost=(0, 0), losses={}, entries=entries)
        options += study.candidates(entries) or [no_result]
    return options


def _curve(study: Study, key: str, fixed: Flat, judgement: Judgement, answer: Answer) -> Curve:
    # With no validation words either, one seed would give intervals of no width.
    lacks_a_spread = study.sweep.script and all(point.seeds < 2 for point in judgement.points)
    curve = judged(key, fixed, judgement, ONE_SEED if lacks_a_spread else None)
    runs = []
    for point, candidate in zip(curve.values, judgement.line.values(), strict=True):
        point_runs = trained(candidate.entries)
        if point.val_nll is not None:
            point.val_nll = study.metric.to_score(point.val_nll)
        if point_runs and not study.sweep.script:
            point.train_nll = fmean(run.metrics.train_nll or 0 for run in point_runs)
        runs += point_runs
    curve.data_id = runs[-1].data

    followers = linked(study, key)
    if followers:
        curve.summary += f" {listed(followers)} moved with {key}, so each gain is shared."
    edge_warnings = [] if judgement.settled else _edge_warnings(study, curve)
    curve.summary += f" {_scope(curve, runs, at_edge=bool(edge_warnings))}"
    if study.sweep.script:
        curve.metric = study.metric.name
        curve.summary += f" {scripts.scope(runs[0], answer.ranking.band)}"

    entries = _entries_with(study, fixed)
    if not judgement.settled and not curve.provisional:
        doubt = _doubt_of_runs(study, entries, runs, curve.eps)
        doubt = doubt or _doubt_of_luck(key, judgement, answer)
        if doubt:
            curve.provisional = True
            curve.summary = f"Provisional: {doubt}. {curve.summary}"

    is_sure = judgement.settled or (judgement.answer and not curve.provisional)
    if not is_sure:
        curve.settle = _settling_command(study)

    curve.warnings = study.troubles(entries) + edge_warnings
    curve.rise_warning = _rise_warning(study, runs, curve.eps)
    if curve.rise_warning:
        curve.warnings.append(curve.rise_warning)
    return curve


def _doubt_of_runs(study: Study, entries: list[Entry], runs: list[Run], eps: float) -> str | None:
    """Return a clause on what is wrong with the curve's runs, if that could change its verdicts."""
    if any(entry.status == "failed" for entry in entries):
        return "some runs failed"
    for _, seeds in grouped(entries, study.keys):
        if not any(entry.has_result for entry in seeds):
            return "some configurations have no result"
    if any(run.rise > eps for run in runs):
        return "it rests on runs that ended above their best"
    return None


def _doubt_of_luck(key: str, judgement: Judgement, answer: Answer) -> str | None:
    """Return a clause on a value that may only have been unlucky in its rate or its seeds."""
    if key == "lr":
        return None  # the rate is the question, and is itself to blame if a run diverges
    on_line = [candidate.values for candidate in judgement.line.values()]
    for candidate in answer.ranking.unfair:
        # Sizes may be compared at one rate, even where the sweep's other keys may not.
        if candidate.values in on_line and (candidate.at_edge or not judgement.ordered):
            return doubt_of_rate(candidate)
    diverged = judgement.ranking.unlucky + judgement.ranking.set_aside
    if diverged:
        return doubt_of_divergence(judgement.line[diverged[0].values["value"]])
    return None


def _scope(curve: Curve, runs: list[Run], at_edge: bool) -> str:
    """Say for which values, steps, seeds and rates the verdict holds."""
    values = ", ".join(literal(point.value) for point in curve.values)
    text = f"Scope: {curve.key} {values}"
    if curve.key != "steps" and not runs[0].script:
        lengths = sorted({run.number("steps") for run in runs})
        text += f" at {listed(f'{steps:,}' for steps in lengths)} steps"
    fewest_seeds = min(point.seeds for point in curve.values if point.seeds)
    text += f", {counted(fewest_seeds, 'seed')}"
    tuned_settings = [point.tuned[0] for point in curve.values if point.tuned]
    if tuned_settings:
        names = listed(tuned_settings[0].keys())
        text += f", each at the best {names} tried" if at_edge else f", each at its best {names}"
    elif curve.key != "lr" and "lr" in runs[0].settings:
        rates = dict.fromkeys(run.settings["lr"] for run in runs)
        text += f", at lr={listed(rates)}"
    return f"{text}."


def _settling_command(study: Study) -> str | None:
    if study.sweep.kind.is_search:
        return None  # it has run all that it could
    if len(study.by_data()) > 1:
        return command_lines.of_sweep(study.sweep, seed="0,1,2")  # settle=true takes one word list
    return command_lines.of_sweep(study.sweep, settle="true")


def _entries_with(study: Study, fixed: Flat) -> list[Entry]:
    """Return the entries that have the fixed values, as far as their model has those keys."""

    def agrees(entry: Entry) -> bool:
        return all(entry.values.get(key, value) == value for key, value in fixed.items())

    return [entry for entry in study.entries if agrees(entry)]


def _edge_warnings(study: Study, curve: Curve) -> list[str]:
    edges = []
    for point in curve.values:
        for setting in _tuned_at_an_edge(study, curve.key, point):
            edges.append(f"{setting} for {label({curve.key: point.value})}")
    if not edges:
        return []
    return [f"The best is at the edge of the values tried ({'; '.join(edges)}). Try more."]


def _tuned_at_an_edge(study: Study, key: str, point: Point) -> list[str]:
    """Name the point's tuned settings that are the smallest or the largest that it tried."""
    if not point.tuned:
        return []
    entries = [entry for entry in study.entries if entry.values.get(key) == point.value]
    settings = []
    for name, best in point.tuned[0].items():
        tried: set[Any] = {entry.values[name] for entry in entries}
        if best == 0 or "auto" in tried:
            continue  # nothing lies below a decay of 0, and lr=auto has no edge
        if best in (min(tried), max(tried)):
            settings.append(f"{name}={best}")
    return settings


def _rise_warning(study: Study, runs: list[Run], eps: float) -> str | None:
    worst = max(runs, key=lambda run: run.rise)
    if worst.rise <= eps:
        return None
    cause = cause_of_rise(study.store, worst)
    return (
        f"{study.sweep.label(worst.id)} {symptom(cause)}: it ended {worst.rise:.3f} above its "
        "best, so this verdict is not settled. Add early_stop=true."
    )
