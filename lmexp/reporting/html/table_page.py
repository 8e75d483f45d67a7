"""The page for another project's runs."""

from functools import partial

from lmexp.reporting import table_forecast
from lmexp.reporting.figures import forecast, histories, points, scatter
from lmexp.reporting.figures.forecast import FORECAST_REACH
from lmexp.reporting.figures.histories import Course
from lmexp.reporting.figures.style import COLOURS
from lmexp.reporting.html import blocks
from lmexp.reporting.html.blocks import Block
from lmexp.reporting.html.exhibit import Exhibit, Place, Topic, galleries
from lmexp.reporting.html.page import FigureFile, Page, render
from lmexp.reporting.recommendation import Recommendation
from lmexp.tables import Table, notes
from lmexp.wording import listed, literal

MOST_ROWS = 1000  # of the runs that the page lists
MOST_SEEDS = 20  # whose curves are read for one configuration


def table_page(table: Table, recommendation: Recommendation) -> Page:
    exhibits = _exhibits(table)
    html = render(
        "table.html",
        question=f"Which {listed(table.keys)} should I use?",
        answer=_answer(table, recommendation),
        galleries=galleries(exhibits),
        runs_heading=_runs_heading(table),
        runs=_runs(table),
    )
    return Page(html, [FigureFile("table", exhibit.name, exhibit) for exhibit in exhibits])


def _answer(table: Table, recommendation: Recommendation) -> list[Block]:
    standing = blocks.settled_or_not(recommendation.settled)
    answer = [blocks.verdict(f"{recommendation.summary} {standing}")]
    warnings = notes.on_the_rows(table)
    for line in recommendation.keys:
        answer.append(blocks.warning(line) if line in warnings else blocks.paragraph(line))
    answer.append(blocks.paragraph(recommendation.reason))
    if recommendation.next_command:
        answer.append(blocks.preformatted(f"  {recommendation.next_command}"))
    return answer


def _exhibits(table: Table) -> list[Exhibit]:
    configurations = points.of_table(table)
    exhibits = [Exhibit(Topic.KEYS, Place.ANSWER, partial(scatter.by_key, configurations))]
    if curves := _histories_of_the_best(table):
        draw = partial(histories.learning_curves, curves, table.metric.name, configurations.palette)
        exhibits.append(Exhibit(Topic.HISTORIES, Place.ANSWER, draw))
    if extrapolations := table_forecast.foreseeable(table, FORECAST_REACH):
        draw = partial(forecast.forecasts, extrapolations)
        exhibits.append(Exhibit(Topic.FORECAST, Place.ANSWER, draw))
    return exhibits


def _histories_of_the_best(table: Table) -> list[Course]:
    """Read the curves of the choice, and of as many of the best others as there are colours."""
    ranking = table.ranking
    leaders = [ranking.choice, *sorted(ranking.contenders, key=table.loss)]
    shown = list(dict.fromkeys(leaders))[: len(COLOURS)]
    curves = []
    for candidate, runs in table.histories(shown, MOST_SEEDS).items():
        # A score that was logged once, or put in the summary alone, has no course to draw.
        if drawable := [run for run in runs if len(run.steps) > 1]:
            curves.append(Course(table.named(candidate.values), drawable))
    return curves


def _runs_heading(table: Table) -> str:
    if len(table.sheet) <= MOST_ROWS:
        return "The runs"
    return f"The first {MOST_ROWS:,} of the {len(table.sheet):,} runs"


def _runs(table: Table) -> blocks.Grid:
    """List the runs with their keys and their metric first."""
    columns = list(dict.fromkeys([*table.keys, table.metric.name, *table.sheet.columns]))
    rows = []
    for cells in table.sheet.rows(columns)[:MOST_ROWS]:
        rows.append(["" if cell is None else literal(cell) for cell in cells])
    return blocks.grid(columns, rows)
