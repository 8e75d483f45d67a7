"""`lmexp report`, which writes the page."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from lmexp.cli.options import Eps, StoreFolder, TrustSource, Where
from lmexp.cli.table_options import (
    Cost,
    Ignore,
    Keys,
    Maximize,
    Metric,
    Minimize,
    Table,
    TableOptions,
    Unfinished,
)
from lmexp.terminal import say


def report(
    sweep: Annotated[
        list[str] | None, Option(metavar="S", help="Repeat it for several sweeps.")
    ] = None,
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
    figures: Annotated[Path | None, Option(metavar="DIR", help="Save each figure here.")] = None,
    figure_format: Annotated[Literal["png", "svg", "pdf"], Option(help="For --figures.")] = "png",
    wandb: Annotated[bool, Option("--wandb", help="Also log it as a wandb analysis run.")] = False,
    eps: Eps = None,
    table: Table = None,
    metric: Metric = None,
    keys: Keys = None,
    where: Where = None,
    ignore: Ignore = None,
    cost: Cost = None,
    maximize: Maximize = False,
    minimize: Minimize = False,
    unfinished: Unfinished = False,
    trust_source: TrustSource = False,
    store: StoreFolder = "runs",
) -> None:
    """Write one self-contained HTML page: the answer, figures, runs and samples."""
    from lmexp import api, tables
    from lmexp.reporting.html import analysis
    from lmexp.reporting.html.findings import Findings
    from lmexp.reporting.html.sweeps_page import sweeps_page
    from lmexp.reporting.html.table_page import table_page
    from lmexp.store import Store
    from lmexp.studies.lookup import open_study

    table_options = TableOptions(
        table, metric, keys, where, ignore, cost, maximize, minimize, unfinished
    )
    if table_keywords := table_options.keywords():
        runs = tables.Table(tables.Question.of(table_keywords, eps))
        answer = api.recommend_from(runs)
        page = table_page(runs, answer)
        page.write(out, figures, figure_format)
        say(f"Wrote {out}")
        if wandb:
            analysis.log_table_analysis(runs, answer, page, Store(store))
        return

    sweeps = [Findings(open_study(store, name), eps) for name in sweep or ["latest"]]
    page = sweeps_page(sweeps, trust_source)
    page.write(out, figures, figure_format)
    say(f"Wrote {out}")
    if wandb:
        for findings in sweeps:
            analysis.log_analysis(findings, page)
