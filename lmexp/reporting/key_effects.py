"""A line for each key of a recommendation, on what its other values would change."""

import math

from lmexp.reporting.amounts import (
    amount,
    effect_on_loss,
    failure_verb,
    shows_above_zero,
    with_bounds,
)
from lmexp.stats import Candidate, Ranking, without
from lmexp.stats.candidates import grouped_without, same_results
from lmexp.stats.plateau import risk_of_a_choice
from lmexp.stats.switches import switch_worth
from lmexp.store import SweepKind
from lmexp.studies import FRACTION, Study
from lmexp.studies.effects import importances, linked
from lmexp.studies.study import names_data
from lmexp.wording import counted, listed, literal

MOST_NAMED = 3  # values in one clause


def key_lines(study: Study, ranking: Ranking) -> list[str]:
    """Return a line for each key of the choice on which there is something to say."""
    keys = [key for key in ranking.choice.values if not names_data(key) and key != "task"]
    if study.sweep.kind is SweepKind.SETTLE and len(ranking.choice.values) > 1:
        keys = [key for key in keys if key != "lr"]  # the search tried other rates only as a means
    lines = []
    for key in keys:
        line = _on_more_words(ranking) if key == FRACTION else _key_line(study, ranking, key)
        if line:
            lines.append(line)
    return lines


def _key_line(study: Study, ranking: Ranking, key: str) -> str | None:
    clauses = clauses_on(ranking, key)
    if not clauses:
        return None
    followers = linked(study, key)
    heading = f"{key}, with {listed(followers)} moving too" if followers else key
    return f"{heading}: {'; '.join(clauses)}."


def clauses_on(ranking: Ranking, key: str) -> list[str]:
    """Say how the other values of a key compare with the choice's."""
    choice = ranking.choice
    if key == "lr" and len(choice.values) > 1:
        return _on_rates(ranking)
    if _has_no_effect(ranking, key):
        return ["it has no effect, since every value gave the very same results"]
    if isinstance(choice.values[key], bool):
        clauses = _on_switch(ranking, key) or _on_options(ranking, key)
    elif key in ranking.evidence.sizes:
        clauses = _on_size(ranking, key)
    else:
        clauses = _on_options(ranking, key)
    return clauses + _on_divergences(ranking, key)


def _has_no_effect(ranking: Ranking, key: str) -> bool:
    """Say whether the key's values all give the same results, whatever the other keys are."""
    if not ranking.line(key):
        return False
    for first, *others in grouped_without(ranking.evidence.candidates, key, "lr"):
        if not all(same_results(first, other) and not other.diverged for other in others):
            return False
    return all(same_results(ranking.choice, other) for other in ranking.line(key))


def _on_rates(ranking: Ranking) -> list[str]:
    choice = ranking.choice
    edge = ", at the edge of those tried" if choice.at_edge else ""
    clauses = [f"{choice.values['lr']} is its best{edge}"]
    other_rates = [rate for rate in choice.rates if rate != choice.rate]
    diverged = [rate for rate in other_rates if choice.rates[rate].diverged]
    if diverged:
        clauses.append(f"{listed(diverged)} {failure_verb(ranking.band)}")
    return clauses


def _on_switch(ranking: Ranking, key: str) -> list[str]:
    """Say what the better position of a switch is worth, if both have results."""
    worth = switch_worth(ranking, key)
    if worth is None:
        return []
    pairs = len(worth.leads)
    if worth.gain.value > 0:
        text = f"true is worth {with_bounds(worth.gain, ranking.band)}"
        pairs_led = sum(lead > 0 for lead in worth.leads)
    else:
        text = f"false is worth {with_bounds(worth.gain.reversed, ranking.band)}"
        pairs_led = sum(lead < 0 for lead in worth.leads)
    if pairs > 1:
        text += f" on average, and leads in {pairs_led} of {pairs} pairs"
    return [text]


def _on_size(ranking: Ranking, key: str) -> list[str]:
    """Say what the step up to the chosen size gained, and what larger sizes add."""

    def size(candidate: Candidate) -> float:
        return float(candidate.values[key] or 0)

    others = sorted(ranking.line(key), key=size)
    smaller = [other for other in others if size(other) < size(ranking.choice)]
    larger = [other for other in others if other not in smaller]
    behind = [other for other in larger if _behind_choice(ranking, other) > ranking.band.eps]
    harmless = [other for other in larger if other not in behind]
    harmful = [other for other in behind if _is_worse(ranking, other, ranking.shared_alpha)]
    maybe_harmful = [other for other in behind if other not in harmful]
    clauses = []
    if smaller:
        clauses.append(_step_up(ranking, key, smaller[-1]))
    if key in ranking.gaining:
        clauses.append("larger values may gain more")
    if harmless:
        clauses.append(_added_by(ranking, key, harmless))
    clauses += _with_intervals(ranking, key, maybe_harmful)
    if harmful:
        clauses.append(f"larger hurts: {_worse_by(ranking, key, harmful)}")
    return clauses


def _step_up(ranking: Ranking, key: str, smaller: Candidate) -> str:
    band = ranking.band
    step = f"going from {smaller.values[key]} to {ranking.choice.values[key]}"
    gain = ranking.gain(smaller, ranking.choice)
    if gain.value < 0:
        return f"{step} loses {with_bounds(gain.reversed, band)}"
    if gain.low <= 0:
        return f"{step} gains {with_bounds(gain, band)}, which may be chance"
    if not _has_word_losses(ranking):
        return f"{step} gains {amount(gain.value, band)}"
    in_perplexity = f"{1 - math.exp(-gain.value):.0%} in perplexity"
    return f"{step} lowers the loss by {amount(gain.value, band)} ({in_perplexity})"


def _has_word_losses(ranking: Ranking) -> bool:
    """Say whether the runs have a loss in nats on each of several words, and not one score."""
    return len(ranking.evidence.tokens) > 1


def _added_by(ranking: Ranking, key: str, larger: list[Candidate]) -> str:
    """Say what larger sizes add. That is called little only if a gain of 1.5 ε is ruled out."""
    band = ranking.band
    values = listed(other.values[key] for other in larger)
    gains = [ranking.gain(ranking.choice, other) for other in larger]
    at_most = max(gain.high for gain in gains)
    if at_most >= band.upper:
        return f"{values} may add as much as {amount(at_most, band)}"
    verb = "add" if len(larger) > 1 else "adds"
    estimate = max(gain.value for gain in gains)
    if shows_above_zero(estimate, band):
        return f"{values} {verb} only {amount(estimate, band)}"
    return f"{values} {verb} nothing"


def _on_options(ranking: Ranking, key: str) -> list[str]:
    """Compare the values of a key that has no order, such as an activation."""
    others = ranking.line(key)
    risk = risk_of_a_choice(len(others) + 1)  # as in `lmexp plateau`, so that the two agree
    worse = [other for other in others if _is_worse(ranking, other, risk)]
    close = [other for other in others if other not in worse]
    clauses = _with_intervals(ranking, key, close)
    if worse:
        clauses.append(_worse_by(ranking, key, worse))
    return clauses


def _is_worse(ranking: Ranking, other: Candidate, risk: float) -> bool:
    """Say whether it is surely behind the choice, and by an estimate that is above ε."""
    gain = ranking.gain(other, ranking.choice, risk)
    return gain.value > ranking.band.eps and gain.low > 0


def _with_intervals(ranking: Ranking, key: str, others: list[Candidate]) -> list[str]:
    """Give the gaps of values that are not surely worse than the choice."""
    clauses = [_behind_or_ahead(ranking, key, other) for other in others[:MOST_NAMED]]
    unnamed = len(others) - len(clauses)
    if unnamed:
        clauses.append(f"{counted(unnamed, 'other')} may be close too")
    return clauses


def _behind_or_ahead(ranking: Ranking, key: str, other: Candidate) -> str:
    value = literal(other.values[key])
    gain = ranking.gain(other, ranking.choice)
    if gain.value >= 0:
        return f"{value} is behind by {with_bounds(gain, ranking.band)}"
    return f"{value} is ahead by {with_bounds(gain.reversed, ranking.band)}"


def _worse_by(ranking: Ranking, key: str, worse: list[Candidate]) -> str:
    named = worse[:MOST_NAMED]
    values = listed(other.values[key] for other in named)
    gaps = listed(amount(_behind_choice(ranking, other), ranking.band) for other in named)
    verb = "are" if len(worse) > 1 else "is"
    text = f"{values} {verb} worse by {gaps}"
    if len(worse) > len(named):
        text += f", like {counted(len(worse) - len(named), 'other')}"
    return text


def _behind_choice(ranking: Ranking, other: Candidate) -> float:
    return ranking.mean_loss[other] - ranking.mean_loss[ranking.choice]


def _on_divergences(ranking: Ranking, key: str) -> list[str]:
    """Name the values that diverged, where all other keys but the rate are as in the choice."""
    other_keys = without(ranking.choice.values, key, "lr")
    clauses = []
    for other in ranking.evidence.candidates:
        if other is ranking.choice or not other.diverged:
            continue
        if without(other.values, key, "lr") != other_keys:
            continue
        seeds = len(other.diverged) + len(other.losses)
        share = f" on {len(other.diverged)} of {seeds} seeds" if seeds > 1 else ""
        clauses.append(f"{literal(other.values[key])} {failure_verb(ranking.band)}{share}")
    return clauses[:MOST_NAMED]


def _on_more_words(ranking: Ranking) -> str | None:
    """Judge by the two largest shares of the training words whether more would help."""
    candidates = [ranking.choice, *ranking.line(FRACTION)]
    if len(candidates) < 2 or not _has_word_losses(ranking):
        return None
    candidates.sort(key=lambda candidate: candidate.values[FRACTION] or 0)
    fewer, most = candidates[-2:]
    gain = ranking.gain(fewer, most)
    worthwhile = ranking.band.worthwhile(gain)
    if worthwhile is None:
        verdict = "It is unclear whether more words would help"
    elif worthwhile:
        verdict = "More words would help"
    else:
        verdict = "More words would add little"
    step = f"going from {fewer.values[FRACTION]:.0%} to {most.values[FRACTION]:.0%} of them"
    return f"{verdict}: {step} {effect_on_loss(gain, ranking.band)}."


def what_mattered(study: Study, eps: float) -> list[str]:
    """Return a line on which settings of a tuning change the loss, if it has probed them."""
    important = []
    unimportant = []
    for key, added_loss in importances(study).items():
        if added_loss < eps:
            unimportant.append(key)
        elif math.isfinite(added_loss):
            important.append(f"{key} ({added_loss:.3f})")
        else:
            important.append(f"{key} (divergence)")
    sentences = []
    if important:
        measure = "by the loss at the worse end of its range"
        sentences.append(f"What mattered, {measure}: {listed(important)}.")
    if unimportant:
        sentences.append(f"Under {eps:g}: {listed(unimportant)}.")
    return [" ".join(sentences)] if sentences else []
