"""The `lmexp` command.

Each command imports what it needs in its own body, so that `lmexp --help` is instant.
"""

from typer import Typer

from lmexp import process
from lmexp.cli import answers, audit, listings, models, report, restore, rm, tracking

app = Typer(
    help="Read the results of `python -m lmexp.train`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# --help lists the commands in this order.
app.command("recommend")(answers.recommend)
app.command("report")(report.report)
app.command("plateau")(answers.plateau)
app.command("forecast")(answers.forecast)
app.command("compare")(answers.compare)
app.command("challenges")(listings.list_challenges)
app.command("restore")(restore.restore)
app.command("runs")(listings.list_runs)
app.command("sweeps")(listings.list_sweeps)
app.command("show")(listings.show_run)
app.command("rm")(rm.remove)
app.command("sample")(models.sample)
app.command("score")(models.score)
app.command("eval")(models.evaluate)
app.command("export")(models.export)
app.command("data")(audit.audit_words)
app.command("sync")(tracking.sync)
app.command("dashboard")(tracking.dashboard)


def main() -> None:
    with process.command():
        app(prog_name="lmexp")
