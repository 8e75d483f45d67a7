"""The `lmexp` command. Each subcommand imports what it needs, so that --help is instant."""

import typer

from lmexp.cli import models, stores, sweeps
from lmexp.process import command

app = typer.Typer(
    help="Read the results of `python -m lmexp.train`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for function in (
    *(sweeps.recommend, sweeps.report, sweeps.plateau, sweeps.forecast, sweeps.compare),
    *(stores.challenges, stores.runs, stores.sweeps, stores.details, stores.rm),
    *(models.sample, models.score, models.evaluate, models.export),
    *(stores.data, stores.sync, stores.dashboard),
):
    app.command({"details": "show", "evaluate": "eval"}.get(function.__name__))(function)


def main() -> None:
    with command():
        app(prog_name="lmexp")
