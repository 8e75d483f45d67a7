"""A line for each key, on what its other values would change."""

import math

from lmexp.stats import Candidate, Ranking, without
from lmexp.stats.candidates import same_results
from lmexp.stats.switches import switch_worth
from lmexp.store import SweepKind
from lmexp.studies import FRACTION, Study
from lmexp.studies.effects import importances, linked
from lmexp.studies.study import names_data
from lmexp.wording import counted, listed, literal

NAMED = 3  # values or settings in one clause


def key_lines(study: Study, ranking: Ranking) -> list[str]:
    found, ours = [], ranking.choice.values
    for key in (key for key in ours if not names_data(key) and key != "task"):
        if key == FRACTION:
            found += _more_words(ranking)
        elif key == "lr" and len(ours) > 1 and study.sweep.kind == SweepKind.SETTLE:
            continue  # the other rates were only a means
        elif clauses := clauses_on(ranking, key):
            followers = linked(study, key)
            name = f"{key}, with {listed(followers)} moving too" if followers else key
            found.append(f"{name}: {'; '.join(clauses)}.")
    return found


def clauses_on(ranking: Ranking, key: str) -> list[str]:
    ours, line = ranking.choice, ranking.line(key)
    if key == "lr" and len(ours.values) > 1:
        return _rates(ranking)
    if line and all(same_results(ours, other) for other in line):
        return ["it has no effect, since every value gave the very same results"]
    if isinstance(ours.values[key], bool) and (worth := switch_worth(ranking, key)):
        on, cells = sum(lead > 0 for lead in worth.leads), len(worth.leads)
        value, leading = ("true", on) if worth.gain.value > 0 else ("false", cells - on)
        gain = worth.gain if worth.gain.value > 0 else worth.gain.reversed
        where = f" on average, and leads in {leading} of {cells} pairs" if cells > 1 else ""
        return [f"{value} is worth {gain}{where}", *_divergences(ranking, key)]
    clauses = _size(ranking, key) if key in ranking.evidence.sizes else _choice(ranking, key)
    return clauses + _divergences(ranking, key)


def _rates(ranking: Ranking) -> list[str]:
    ours = ranking.choice
    others = {rate: option for rate, option in ours.rates.items() if rate != ours.rate}
    clauses = [f"{ours.rate} is its best{', at the edge of those tried' * ours.at_edge}"]
    if lost := [rate for rate, option in others.items() if option.diverged]:
        clauses.append(f"{listed(lost)} diverged")
    return clauses


def _behind(ranking: Ranking, other: Candidate) -> float:
    return ranking.mean_loss[other] - ranking.mean_loss[ranking.choice]


def _worse(ranking: Ranking, key: str, others: list[Candidate]) -> str:
    values = listed(other.values[key] for other in others[:NAMED])
    amounts = listed(f"{_behind(ranking, other):.3f}" for other in others[:NAMED])
    rest = f", like {counted(len(others) - NAMED, 'other')}" if len(others) > NAMED else ""
    return f"{values} {'are' if len(others) > 1 else 'is'} worse by {amounts}{rest}"


def _size(ranking: Ranking, key: str) -> list[str]:
    def size(candidate: Candidate) -> float:
        return float(candidate.values[key] or 0)

    ours, line = ranking.choice.values[key], sorted(ranking.line(key), key=size)
    smaller = [other for other in line if size(other) < size(ranking.choice)]
    larger = line[len(smaller) :]
    clauses = []
    if smaller:
        step = _behind(ranking, smaller[-1])
        effect = f"lowers the loss by {step:.3f} ({1 - math.exp(-step):.0%} in perplexity)"
        effect = effect if len(ranking.evidence.tokens) > 1 else f"gains {step:.3f}"
        clauses.append(f"going from {smaller[-1].values[key]} to {ours} {effect}")
    if key in ranking.gaining:
        clauses.append("larger values may gain more")
    hurting = [other for other in larger if _behind(ranking, other) > ranking.band.eps]
    if harmless := [other for other in larger if other not in hurting]:
        most = -min(_behind(ranking, other) for other in harmless)
        values = listed(other.values[key] for other in harmless)
        verb = "add" if len(harmless) > 1 else "adds"
        clauses.append(f"{values} {verb} {f'only {most:.3f}' if most >= 0.0005 else 'nothing'}")
    if hurting:
        clauses.append(f"larger hurts: {_worse(ranking, key, hurting)}")
    return clauses


def _choice(ranking: Ranking, key: str) -> list[str]:
    line = ranking.line(key)
    worse = [other for other in line if _behind(ranking, other) > ranking.band.eps]
    worse = [other for other in worse if ranking.gain(other, ranking.choice).low > 0]
    clauses = []
    for other in [other for other in line if other not in worse][:NAMED]:
        gain = ranking.gain(other, ranking.choice)
        side = f"behind by {gain}" if gain.value >= 0 else f"ahead by {gain.reversed}"
        clauses.append(f"{literal(other.values[key])} is {side}")
    return [*clauses, _worse(ranking, key, worse)] if worse else clauses


def _divergences(ranking: Ranking, key: str) -> list[str]:
    """Of the configurations that differ from the choice in this key alone."""
    found = []
    for other in ranking.evidence.candidates:
        alike = without(other.values, key, "lr") == without(ranking.choice.values, key, "lr")
        if other.diverged and alike and other is not ranking.choice:
            lost, seeds = len(other.diverged), len(other.diverged) + len(other.losses)
            share = f" on {lost} of {seeds} seeds" if seeds > 1 else ""
            found.append(f"{literal(other.values[key])} diverged{share}")
    return found[:NAMED]


def _more_words(ranking: Ranking) -> list[str]:
    line = sorted([ranking.choice, *ranking.line(FRACTION)], key=lambda c: c.values[FRACTION] or 0)
    if len(line) < 2 or len(ranking.evidence.tokens) < 2:
        return []
    fewer, most = line[-2:]
    verdict = {
        True: "More words would help",
        False: "More words would add little",
        None: "It is unclear whether more words would help",
    }[ranking.band.worthwhile(found := ranking.gain(fewer, most))]
    return [
        f"{verdict}: going from {fewer.values[FRACTION]:.0%} to {most.values[FRACTION]:.0%} of "
        f"them lowers the loss by {found}."
    ]


def what_mattered(study: Study, eps: float) -> list[str]:
    def amount(value: float) -> str:
        return f"{value:.3f}" if math.isfinite(value) else "divergence"

    found = importances(study)
    much = [f"{key} ({amount(value)})" for key, value in found.items() if value >= eps]
    little = [key for key, value in found.items() if value < eps]
    parts = []
    if much:
        parts.append(f"What mattered, by the loss at the worse end of its range: {listed(much)}.")
    if little:
        parts.append(f"Under {eps:g}: {listed(little)}.")
    return [" ".join(parts)] if parts else []
