"""The top of a page of sweeps: its question, its verdict, and each sweep's answer in words."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lmexp.reporting import challenges
from lmexp.reporting.amounts import amount
from lmexp.reporting.figures.points import Point
from lmexp.reporting.html import blocks
from lmexp.reporting.html.blocks import Block, Grid
from lmexp.reporting.html.findings import Findings
from lmexp.reporting.html.overview import Overview
from lmexp.reporting.html.views import view_of
from lmexp.reporting.recommendation import Recommendation
from lmexp.stats import Band
from lmexp.wording import listed

MAX_NAMED_SWEEPS = 3  # in the question, and as rivals in the verdict
FINDER_LINES_IN_VERDICT = 4


@dataclass
class WrittenAnswer:
    """One sweep's answer, in the order in which it is shown."""

    blocks: list[Block] = field(default_factory=list)
    series: Grid | None = None  # of a challenge
    remarks: list[Block] = field(default_factory=list)


def question(sweeps: Sequence[Findings]) -> str:
    if len(sweeps) == 1:
        return view_of(sweeps[0].study).question
    names = [sweep.study.sweep.name for sweep in sweeps]
    if len(set(names)) == len(names) and len(names) <= MAX_NAMED_SWEEPS:
        return f"How do {listed(names)} compare?"
    return f"How do these {len(sweeps)} sweeps compare?"


def every_recommendation(sweeps: Sequence[Findings]) -> list[Recommendation]:
    return [recommendation for sweep in sweeps for recommendation in sweep.recommendations]


def headline(sweeps: Sequence[Findings], overviews: Sequence[Overview]) -> list[Block]:
    """Return what must fit on the first screen: the verdict, and any rise in the loss."""
    lines = [blocks.verdict(_verdict(sweeps, overviews))]
    if warning := sweeps[0].rise_warning:
        lines.append(blocks.warning(warning.finding))
    return lines


def _verdict(sweeps: Sequence[Findings], overviews: Sequence[Overview]) -> str:
    first = sweeps[0]
    if first.challenge:
        return first.challenge.lines[0]
    if len(overviews) > 1:
        return (
            "These runs are scored on different words, so each set has its own figures and answer."
        )
    if overviews and len(overviews[0].recommended) > 1:
        return _ranking_of_sweeps(overviews[0].recommended, overviews[0].parts[0].band())
    if recommendations := every_recommendation(sweeps):
        recommendation = recommendations[0]
        if len(first.study.configurations) > 1:
            return f"{recommendation.summary} {blocks.settled_or_not(recommendation.settled)}"
        return recommendation.summary
    return "\n".join(first.finder_lines[:FINDER_LINES_IN_VERDICT]) or "No run has a result."


def _ranking_of_sweeps(recommended: list[Point], band: Band) -> str:
    metric = band.metric
    best, *others = sorted(recommended, key=lambda point: metric.to_loss(point.mean))
    rivals = [
        f"{amount(other.mean, band)} for {other.sweep}" for other in others[:MAX_NAMED_SWEEPS]
    ]
    extreme = "highest" if metric.higher_is_better else "lowest"
    return (
        f"Sweep {best.sweep} reaches the {extreme} {metric.name}: {amount(best.mean, band)}, "
        f"against {', '.join(rivals)}."
    )


def written_answers(
    sweeps: Sequence[Findings], overviews: Sequence[Overview]
) -> list[WrittenAnswer]:
    """Write each sweep's answer, without what the headline has already said."""
    n_recommendations = len(every_recommendation(sweeps))
    with_summaries = n_recommendations > 1 or len(overviews) > 1
    answers = []
    for sweep in sweeps:
        study = sweep.study
        is_in_headline = sweep is sweeps[0]
        answer = WrittenAnswer()
        if len(sweeps) > 1:
            answer.blocks.append(blocks.heading(study.sweep.id))
        if sweep.rise_warning:
            text = sweep.rise_warning.advice if is_in_headline else sweep.rise_warning.lines[0]
            answer.blocks.append(blocks.warning(text, sweep.rise_warning.command))

        if sweep.challenge and study.series:
            answer.blocks.append(blocks.preformatted("\n".join(sweep.challenge.lines[1:])))
            answer.blocks.append(blocks.paragraph(challenges.progress(study.store, study.series)))
            answer.series = blocks.grid(*challenges.table(study.series), challenges.TABLE_NOTE)
        else:
            answer.blocks += _recommendations(sweep, with_summaries)

        finder_lines = sweep.finder_lines
        if is_in_headline and not n_recommendations:
            finder_lines = finder_lines[FINDER_LINES_IN_VERDICT:]
        answer.remarks += map(blocks.paragraph, finder_lines)
        answer.remarks += map(blocks.warning, study.troubles())
        answers.append(answer)
    return answers


def _recommendations(sweep: Findings, with_summaries: bool) -> list[Block]:
    lines = []
    for part, recommendation in zip(sweep.word_lists, sweep.recommendations, strict=True):
        if len(sweep.word_lists) > 1:
            lines.append(blocks.heading(sweep.study.data_name(part.best().scored_on)))
        if with_summaries:
            lines.append(blocks.paragraph(recommendation.summary))
        lines += _recommendation(sweep, recommendation)
    return lines


def _recommendation(sweep: Findings, recommendation: Recommendation) -> list[Block]:
    lines = [blocks.preformatted(recommendation.command)]
    lines += map(blocks.paragraph, recommendation.keys)
    had_a_choice = len(sweep.study.configurations) > len(sweep.word_lists)
    if had_a_choice:
        lines.append(blocks.paragraph(recommendation.reason))
        # Where a run has risen, the warning has already given the command to run next.
        if recommendation.next_command and not sweep.rise_warning:
            lines.append(blocks.preformatted(recommendation.next_command))
    standing = recommendation.baseline or recommendation.scope
    lines.append(blocks.paragraph(f"{standing} {recommendation.further or ''}"))
    if recommendation.further_command:
        lines.append(blocks.preformatted(recommendation.further_command))
    return lines
