"""The commands that answer a question: what to use, where gains end, and what more would buy."""

from typing import Annotated, Literal

from typer import Argument, Option

from lmexp import terminal
from lmexp.cli.options import Eps, Format, Split, StoreFolder, Sweep, Where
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
from lmexp.errors import LmexpError


def recommend(
    sweep: Sweep = "latest",
    form: Format = "table",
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
    store: StoreFolder = "runs",
) -> None:
    """Say which configuration to use, and whether that is settled."""
    from lmexp import api
    from lmexp.reporting import printing

    table_options = TableOptions(
        table, metric, keys, where, ignore, cost, maximize, minimize, unfinished
    )
    answer = api.recommend(sweep, eps=eps, store=store, **table_options.keywords())
    printing.print_answer(answer, form)


def plateau(
    key: Annotated[str, Argument(help="A setting that the sweep varies, such as block_size.")],
    sweep: Sweep = "latest",
    form: Annotated[Literal["table", "csv", "json"], Option("--format")] = "table",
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
    store: StoreFolder = "runs",
) -> None:
    """Say where returns diminish, and how sure that is."""
    from lmexp import api
    from lmexp.reporting import printing

    table_options = TableOptions(
        table, metric, keys, where, ignore, cost, maximize, minimize, unfinished
    )
    curves = api.plateau(key, sweep, eps=eps, store=store, **table_options.keywords())
    if form == "json":
        printing.print_json([curve.as_dict() for curve in curves])
    elif form == "csv":
        printing.print_csv([row for curve in curves for row in curve.rows])
    else:
        for curve in curves:
            terminal.table(*curve.table)
            if curve.table_note:
                terminal.show(curve.table_note)
            terminal.show("\n".join(["", *curve.lines, ""]))


def forecast(
    at: Annotated[list[str], Option(metavar="KEY=VALUE", help="A size, such as steps=200000.")],
    sweep: Sweep = "latest",
    form: Format = "table",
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
    store: StoreFolder = "runs",
) -> None:
    """Say what a size that was not trained would reach, and how sure that is."""
    from lmexp import api
    from lmexp.reporting import printing

    sizes = _parse_sizes(at)
    table_options = TableOptions(
        table, metric, keys, where, ignore, cost, maximize, minimize, unfinished
    )
    answer = api.forecast(sizes, sweep, eps=eps, store=store, **table_options.keywords())
    printing.print_answer(answer, form)


def _parse_sizes(assignments: list[str]) -> dict[str, float]:
    sizes = {}
    for assignment in assignments:
        try:
            key, size = assignment.rsplit("=", 1)
            sizes[key] = float(size)
        except ValueError as error:
            raise LmexpError("--at takes a key and a number, as in --at steps=200000.") from error
    return sizes


def compare(
    a: str, b: str, split: Split = "val", form: Format = "table", store: StoreFolder = "runs"
) -> None:
    """Say which of two runs is better, and what differs. A sweep stands for its recommendation."""
    from lmexp import api
    from lmexp.reporting import printing

    comparison = api.compare(a, b, split=split, store=store)
    if form == "json":
        printing.print_json(comparison.as_dict())
    else:
        printing.print_comparison(comparison)
