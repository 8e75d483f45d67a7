"""The page for another project's table of runs."""

from functools import partial

from lmexp.reporting.figures import forecast, points, scatter
from lmexp.reporting.figures.forecast import FORECAST_REACH
from lmexp.reporting.html import blocks
from lmexp.reporting.html.blocks import Block
from lmexp.reporting.html.exhibit import Exhibit, Place, Topic, galleries
from lmexp.reporting.html.page import FigureFile, Page, render
from lmexp.reporting.recommendation import Recommendation
from lmexp.stats import Band, Ranking
from lmexp.studies import Table, trends
from lmexp.wording import listed, literal


def table_page(table: Table, recommendation: Recommendation, band: Band) -> Page:
    exhibits = _exhibits(table, band)
    html = render(
        "table.html",
        question=f"Which {listed(table.keys)} should I use?",
        answer=_answer(table, recommendation),
        galleries=galleries(exhibits),
        runs=_runs(table),
    )
    return Page(html, [FigureFile("table", exhibit.name, exhibit) for exhibit in exhibits])


def _answer(table: Table, recommendation: Recommendation) -> list[Block]:
    standing = blocks.settled_or_not(recommendation.settled)
    answer = [blocks.verdict(f"{recommendation.summary} {standing}")]
    for line in recommendation.keys:
        if line in table.notes:
            answer.append(blocks.warning(line))
        else:
            answer.append(blocks.paragraph(line))
    answer.append(blocks.paragraph(recommendation.reason))
    if recommendation.next_command:
        answer.append(blocks.preformatted(f"  {recommendation.next_command}"))
    return answer


def _exhibits(table: Table, band: Band) -> list[Exhibit]:
    choice = Ranking(table.evidence, band).choice
    configurations = points.of_table(table, choice)
    exhibits = [Exhibit(Topic.KEYS, Place.ANSWER, partial(scatter.by_key, configurations))]

    extrapolations = []
    for key in table.sizes:
        largest = max(float(row[key] or 0) for row in table.rows)
        extrapolation = trends.of_table(table, {key: FORECAST_REACH * largest}, band)
        if not extrapolation.obstacle:
            extrapolations.append(extrapolation)
    if extrapolations:
        draw = partial(forecast.forecasts, extrapolations)
        exhibits.append(Exhibit(Topic.FORECAST, Place.ANSWER, draw))
    return exhibits


def _runs(table: Table) -> blocks.Grid:
    rows = []
    for row in table.rows:
        rows.append([literal(row.get(column, "")) for column in table.columns])
    return blocks.grid(table.columns, rows)
