"""`lmexp report`, which writes the page."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from lmexp.cli.options import Eps, StoreFolder, TrustSource, Where
from lmexp.cli.table_options import Cost, Keys, Maximize, Metric, Table, TableOptions, Unfinished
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
    cost: Cost = None,
    maximize: Maximize = False,
    unfinished: Unfinished = False,
    trust_source: TrustSource = False,
    store: StoreFolder = "runs",
) -> None:
    """Write one self-contained HTML page: the answer, figures, runs and samples."""
    from lmexp import api, studies
    from lmexp.reporting.html.analysis import log_analysis
    from lmexp.reporting.html.findings import Findings
    from lmexp.reporting.html.sweeps_page import sweeps_page
    from lmexp.reporting.html.table_page import table_page
    from lmexp.stats import Band
    from lmexp.studies.lookup import open_study

    table_options = TableOptions(table, metric, keys, where, cost, maximize, unfinished)
    if table_keywords := table_options.keywords():
        sweeps = []
        recommendation = api.recommend(eps=eps, **table_keywords)
        page = table_page(studies.Table(table_keywords), recommendation, Band.of(eps))
    else:
        sweeps = [Findings(open_study(store, name), eps) for name in sweep or ["latest"]]
        page = sweeps_page(sweeps, trust_source)
    page.write(out, figures, figure_format)
    say(f"Wrote {out}")
    if wandb:
        for findings in sweeps:
            log_analysis(findings, page)
