"""A sweep's part of a page, or a table's page, logged to wandb as one analysis run."""

from pathlib import PurePath

from lmexp.reporting.html.findings import Findings
from lmexp.reporting.html.page import Page
from lmexp.reporting.recommendation import Recommendation
from lmexp.settings.values import Flat
from lmexp.store import Store
from lmexp.tables import Table
from lmexp.tables.sheet import Role
from lmexp.tracking.analyses import tracking_at
from lmexp.tracking.commands import log_now, log_report
from lmexp.tracking.ledger import Destination
from lmexp.tracking.messages import LogAnalysis
from lmexp.wording import label

MOST_ROWS = 10_000  # wandb keeps no more of a table in a run's history


def log_analysis(sweep: Findings, page: Page) -> None:
    """Send the sweep's table of runs, its figures and its verdicts."""
    study = sweep.study
    pngs = {}
    for figure in page.figures:
        if figure.owner == study.sweep.id:
            pngs[figure.name] = figure.exhibit.file("png")
    log_report(study.store, study.sweep.id, study.every_run, pngs, _summary(sweep))


def log_table_analysis(table: Table, answer: Recommendation, page: Page, store: Store) -> None:
    """Send the rows, the figures and the answer. wandb's runs get it in their own project."""
    destination = Destination()
    if table.selection.logged:
        run = table.selection.logged[table.scored_rows[-1]]
        destination = Destination(project=run.project or None, entity=run.entity or None)
    tracking = tracking_at(destination, group=PurePath(table.sheet.name).name or "runs")

    columns = list(dict.fromkeys([*table.keys, table.metric.name, *table.roles.columns(Role.SEED)]))
    rows = [dict(zip(columns, row, strict=True)) for row in table.sheet.rows(columns)[:MOST_ROWS]]
    summary: Flat = {"verdict": "\n".join(answer.lines), "settled": answer.settled}
    pngs = {figure.name: figure.exhibit.file("png") for figure in page.figures}
    log_now(store, LogAnalysis(tracking, rows, summary, pngs=pngs))


def _summary(sweep: Findings) -> Flat:
    lines = []
    for recommendation in sweep.recommendations:
        lines += recommendation.lines
    lines += [curve.sentence for curve in sweep.curves]
    lines += sweep.finder_lines
    lines += sweep.study.troubles()

    summary: Flat = {"verdict": "\n".join(lines)}
    for curve in sweep.curves:
        if curve.ordered:
            name = f"plateau/{curve.key} {label(curve.fixed)}".strip()
            summary[name] = curve.plateau
    return summary
