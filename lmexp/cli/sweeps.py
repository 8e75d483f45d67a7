"""The subcommands that read a sweep."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from lmexp.cli.options import (
    Eps,
    SplitName,
    StoreDir,
    SweepName,
    TableOrJson,
    Trust,
    api,
    or_a_table,
    printing,
)
from lmexp.terminal import LmexpError, say, show


@or_a_table
def recommend(
    sweep: SweepName = "latest",
    eps: Eps = None,
    form: TableOrJson = "table",
    store: StoreDir = "runs",
    **table: Any,
) -> None:
    """Say which configuration to use, and whether that is settled."""
    printing.print_answer(api.recommend(sweep, eps=eps, store=store, **table), form)


@or_a_table
def forecast(
    at: Annotated[list[str], Option(metavar="KEY=VALUE", help="A size, such as steps=200000.")],
    sweep: SweepName = "latest",
    eps: Eps = None,
    form: TableOrJson = "table",
    store: StoreDir = "runs",
    **table: Any,
) -> None:
    """Say what a size that was not trained would reach, and how sure that is."""
    printing.print_answer(api.forecast(_sizes(at), sweep, eps=eps, store=store, **table), form)


def _sizes(words: list[str]) -> dict[str, float]:
    try:
        return {key: float(size) for key, size in (word.rsplit("=", 1) for word in words)}
    except ValueError as error:
        raise LmexpError("--at takes a key and a number, as in --at steps=200000.") from error


def compare(
    a: Annotated[str, Argument(help="A run, or a sweep, which stands for its recommendation.")],
    b: Annotated[str, Argument(help="Another.")],
    split: SplitName = "val",
    form: TableOrJson = "table",
    store: StoreDir = "runs",
) -> None:
    """Show what differs between two runs or sweeps, and which is better."""
    found = api.compare(a, b, split=split, store=store)
    if form == "json":
        return printing.print_json(found.as_dict())
    printing.print_comparison(found)


@or_a_table
def plateau(
    key: Annotated[str, Argument(help="A setting that the sweep varies, such as block_size.")],
    sweep: SweepName = "latest",
    eps: Eps = None,
    form: Annotated[
        Literal["table", "csv", "json"], Option("--format", help="How to print.")
    ] = "table",
    store: StoreDir = "runs",
    **table: Any,
) -> None:
    """Say where returns diminish, and how sure that is."""
    found = api.plateau(key, sweep, eps=eps, store=store, **table)
    if form == "json":
        return printing.print_json([curve.as_dict() for curve in found])
    if form == "csv":
        return printing.print_csv([row for curve in found for row in curve.rows])
    for curve in found:
        printing.print_curve(curve)
        show()


@or_a_table
def report(
    sweep: Annotated[
        list[str] | None, Option(metavar="S", help="Repeat it for several sweeps.")
    ] = None,
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
    eps: Eps = None,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also save each figure here.")
    ] = None,
    figure_format: Annotated[Literal["png", "svg", "pdf"], Option(help="For --figures.")] = "png",
    wandb: Annotated[bool, Option("--wandb", help="Also log it as a wandb analysis run.")] = False,
    trust_source: Trust = False,
    store: StoreDir = "runs",
    **table: Any,
) -> None:
    """Write one self-contained HTML page: the answer, figures, runs and samples."""
    from lmexp.reporting.html import page
    from lmexp.studies.lookup import open_study
    from lmexp.studies.table import Table

    names = [] if table else sweep or ["latest"]
    sections = [page.Section(open_study(store, name), eps, trust_source) for name in names]
    if table:
        content = page.of_table(Table.of(table), api.recommend(eps=eps, **table), eps)
    else:
        content = page.of_sweeps(sections)
    page.write(*content, out, figures, figure_format)
    say(f"Wrote {out}")
    for section in sections if wandb else ():
        section.log()
