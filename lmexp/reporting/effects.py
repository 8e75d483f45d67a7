"""One line for each key: what its other values would change."""

import math

from lmexp.terminal import listed, literal
from lmexp.verdicts.advice import Advice, Candidate
from lmexp.verdicts.curves import TUNED, linked
from lmexp.verdicts.statistics import gain
from lmexp.verdicts.study import FRACTION, Study, names_data

NAMED = 3  # values or settings in one clause


def key_lines(study: Study, advice: Advice) -> list[str]:
    found = []
    for key in advice.choice.values:
        if key == FRACTION:
            found += _more_words(advice)
        elif not names_data(key) and key != "task":
            clauses = _size(advice, key) if key in study.sizes else _choice(advice, key)
            clauses += _divergences(advice, key)
            followers = linked(study, key)
            name = f"{key}, with {listed(followers)} moving too" if followers else key
            found += [f"{name}: {'; '.join(clauses)}."] if clauses else []
    return found


def _behind(advice: Advice, other: Candidate) -> float:
    return advice.nll[other] - advice.nll[advice.choice]


def _worse(advice: Advice, key: str, others: list[Candidate]) -> str:
    values = listed(other.values[key] for other in others[:NAMED])
    amounts = listed(f"{_behind(advice, other):.3f}" for other in others[:NAMED])
    rest = f", and so are {len(others) - NAMED} more" if len(others) > NAMED else ""
    return f"{values} {'are' if len(others) > 1 else 'is'} worse by {amounts}{rest}"


def _size(advice: Advice, key: str) -> list[str]:
    def size(candidate: Candidate) -> float:
        return float(candidate.values[key] or 0)

    ours, line = advice.choice.values[key], sorted(advice.line(key), key=size)
    smaller = [other for other in line if size(other) < size(advice.choice)]
    larger = line[len(smaller) :]
    clauses = []
    if smaller:
        step = _behind(advice, smaller[-1])
        clauses.append(
            f"going from {smaller[-1].values[key]} to {ours} lowers the loss by {step:.3f} "
            f"({1 - math.exp(-step):.0%} in perplexity)"
        )
    if key in advice.gaining:
        clauses.append("larger values may gain more")
    hurting = [other for other in larger if _behind(advice, other) > advice.eps]
    if harmless := [other for other in larger if other not in hurting]:
        most = -min(_behind(advice, other) for other in harmless)
        values = listed(other.values[key] for other in harmless)
        verb = "add" if len(harmless) > 1 else "adds"
        clauses.append(f"{values} {verb} {f'only {most:.3f}' if most >= 0.0005 else 'nothing'}")
    if hurting:
        clauses.append(f"larger hurts: {_worse(advice, key, hurting)}")
    return clauses


def _choice(advice: Advice, key: str) -> list[str]:
    line = advice.line(key)
    worse = [other for other in line if _behind(advice, other) > advice.eps]
    clauses = []
    if close := [other for other in line if other not in worse]:
        gap = max(abs(_behind(advice, other)) for other in close)
        verb = "are" if len(close) > 1 else "is"
        clauses.append(
            f"{listed(o.values[key] for o in close)} {verb} within {max(gap, 0.001):.3f}"
        )
    if worse:
        clauses.append(_worse(advice, key, worse))
    ours = advice.choice.values[key]
    tried = {v for values in advice.evidence.tried if isinstance(v := values.get(key), float)}
    if key in TUNED and len(tried) > 1 and ours in {min(tried), max(tried)} - {0}:
        clauses.append(f"{ours} is at the grid's edge")
    return clauses


def _divergences(advice: Advice, key: str) -> list[str]:
    """Of the configurations that differ from the choice in this key alone."""
    found = []
    for other in advice.evidence.candidates:
        alike = other.values | {key: advice.choice.values[key]} == advice.choice.values
        if other.diverged and alike and other is not advice.choice:
            lost, seeds = len(other.diverged), len(other.diverged) + len(other.losses)
            share = f" on {lost} of {seeds} seeds" if seeds > 1 else ""
            found.append(f"{literal(other.values[key])} diverged{share}")
    return found[:NAMED]


def _more_words(advice: Advice) -> list[str]:
    line = sorted(
        [advice.choice, *advice.line(FRACTION)], key=lambda c: float(c.values[FRACTION] or 0)
    )
    if len(line) < 2 or len(advice.evidence.tokens) < 2:
        return []
    fewer, most = line[-2:]
    found = gain(fewer.losses, most.losses, advice.evidence.tokens)
    verdict = "It is unclear whether more words would help"
    if found.low() > advice.eps / 2 and found.value > advice.eps:
        verdict = "More words would help"
    elif found.high() < 1.5 * advice.eps and found.value < advice.eps:
        verdict = "More words would add little"
    return [
        f"{verdict}: going from {fewer.values[FRACTION]:.0%} to {most.values[FRACTION]:.0%} of "
        f"them lowers the loss by {found.value:.3f} ({found.low():.3f} to {found.high():.3f})."
    ]


def importances(study: Study) -> dict[str, float]:
    """From a tuning's probes: how much each setting alone can add to the best trial's loss."""
    entries = study.at("probe").entries
    if not entries or not (base := entries[0].run):
        return {}
    found: dict[str, float] = {}
    for entry in entries[1:]:
        ours = entries[0].values
        moved = [k for k in study.keys if k in ours and entry.values.get(k, ours[k]) != ours[k]]
        if entry.run and moved:
            # The steps follow the other settings where trials get equal compute.
            key = "model" if "model" in moved else min(moved, key=lambda key: key == "steps")
            found[key] = max(found.get(key, 0.0), entry.run.val_nll - base.val_nll)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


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
