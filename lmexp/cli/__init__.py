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

for name, function in {
    "recommend": sweeps.recommend,
    "report": sweeps.report,
    "plateau": sweeps.plateau,
    "compare": sweeps.compare,
    "challenges": stores.challenges,
    "runs": stores.runs,
    "sweeps": stores.sweeps,
    "show": stores.details,
    "rm": stores.rm,
    "sample": models.sample,
    "score": models.score,
    "eval": models.evaluate,
    "export": models.export,
    "data": stores.data,
    "sync": stores.sync,
    "dashboard": stores.dashboard,
}.items():
    app.command(name)(function)  # type: ignore[type-var]


def main() -> None:
    with command():
        app(prog_name="lmexp")
