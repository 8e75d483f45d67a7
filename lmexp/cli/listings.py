"""The commands that list what the store holds."""

from typing import Annotated, Literal

from typer import Option

from lmexp import terminal
from lmexp.cli.options import Format, Run, StoreFolder, Sweep, Where
from lmexp.errors import LmexpError


def list_challenges(
    name: str | None = None, form: Format = "table", store: StoreFolder = "runs"
) -> None:
    """List a series of challenges, the oldest first; by default the latest series."""
    from lmexp.reporting import challenges, printing
    from lmexp.store import Store

    opened = Store(store)
    series = opened.series(name)
    if form == "json":
        printing.print_json([challenge.as_dict() for challenge in series.challenges])
    else:
        terminal.table(*challenges.table(series))
        terminal.show(challenges.TABLE_NOTE)
        terminal.show(f"\n{challenges.progress(opened, series)}")


def list_runs(
    sweep: Sweep = "latest",
    every: Annotated[bool, Option("--all", help="Every run in the store.")] = False,
    sort: Annotated[str | None, Option(metavar="KEY", help="-KEY has the largest first.")] = None,
    form: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"], Option("--format")
    ] = "table",
    where: Where = None,
    store: StoreFolder = "runs",
) -> None:
    """List a sweep's runs. Markdown and LaTeX fold the seeds, for a document."""
    from lmexp.reporting import catalogue, markup, printing
    from lmexp.store import Store
    from lmexp.studies.lookup import stored_runs

    if every and sweep != "latest":
        raise LmexpError("Give --sweep or --all, not both.")
    runs = stored_runs(Store(store), None if every else sweep)
    runs = catalogue.select(runs, where or [], sort)
    if form in ("markdown", "latex") and not sort:
        runs = markup.in_order_of_values(runs)
    if form == "json":
        printing.print_json([run.row() for run in runs])
    elif form == "csv":
        printing.print_csv([run.row() for run in runs])
    elif form == "markdown":
        print(markup.markdown(runs))
    elif form == "latex":
        print(markup.latex(runs))
    elif runs:
        terminal.table(*catalogue.runs_table(runs))
    else:
        terminal.say("No runs to list. Train with `python -m lmexp.train`, or pass --store DIR.")


def list_sweeps(form: Format = "table", store: StoreFolder = "runs") -> None:
    """List the sweeps, the latest last."""
    from lmexp.reporting import catalogue, printing
    from lmexp.store import Store

    opened = Store(store)
    opened.sweep()  # If the store is empty, this raises the error that says so.
    rows = [catalogue.sweep_row(opened, sweep) for sweep in opened.sweeps()]
    if form == "json":
        printing.print_json(rows)
    else:
        printing.print_sweeps(rows)


def show_run(run: Run = None, form: Format = "table", store: StoreFolder = "runs") -> None:
    """Give a run's scores, settings and origin, and the command that trains it."""
    from lmexp.reporting import catalogue, printing
    from lmexp.store import Store
    from lmexp.studies.lookup import find_run

    opened = Store(store)
    record = find_run(opened, run)
    if form == "json":
        printing.print_json(catalogue.details(opened, record))
    else:
        printing.print_facts(catalogue.facts(opened, record))
