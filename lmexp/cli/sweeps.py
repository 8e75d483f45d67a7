"""The subcommands that read a sweep."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lmexp.cli.options import Eps, SplitName, StoreDir, SweepName, TableOrJson, Trust, api, printing
from lmexp.terminal import say, show


def recommend(
    sweep: SweepName = "latest",
    eps: Eps = None,
    form: TableOrJson = "table",
    store: StoreDir = "runs",
) -> None:
    """Say which configuration to use, and whether that is settled."""
    found = api.recommend(sweep, eps=eps, store=store)
    if form == "json":
        return printing.print_json(found.as_dict())
    show("\n".join(found.lines))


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


def plateau(
    key: Annotated[str, Argument(help="A setting that the sweep varies, such as block_size.")],
    sweep: SweepName = "latest",
    eps: Eps = None,
    form: Annotated[
        Literal["table", "csv", "json"], Option("--format", help="How to print.")
    ] = "table",
    store: StoreDir = "runs",
) -> None:
    """Say where returns diminish, and how sure that is."""
    found = api.plateau(key, sweep, eps=eps, store=store)
    if form == "json":
        return printing.print_json([curve.as_dict() for curve in found])
    if form == "csv":
        return printing.print_csv([row for curve in found for row in curve.rows])
    for curve in found:
        printing.print_curve(curve)
        show()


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
) -> None:
    """Write one self-contained HTML page: the answer, figures, runs and samples."""
    from lmexp.reporting.html.page import Section, write
    from lmexp.studies.lookup import open_study

    sections = [Section(open_study(store, name), eps, trust_source) for name in sweep or ["latest"]]
    write(sections, out, figures, figure_format)
    say(f"Wrote {out}")
    for section in sections if wandb else ():
        section.log()
