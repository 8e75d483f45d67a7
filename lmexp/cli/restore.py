"""`lmexp restore`, which puts a run's files back."""

from typing import Annotated

from typer import Argument, Exit

from lmexp.cli.options import StoreFolder, TrustSource
from lmexp.terminal import say


def restore(
    run: Annotated[str, Argument(help="An id prefix, champion, or a backup that lmexp named.")],
    trust_source: TrustSource = False,
    store: StoreFolder = "runs",
) -> None:
    """Put your files back as a run had them. What that overwrites is saved first."""
    from lmexp.commands import restoring
    from lmexp.reporting.restoration import restoration_lines
    from lmexp.store import Store, backups

    opened = Store(store)
    record = None
    if backups.NAME.fullmatch(run):
        owner = run
        files = backups.load(opened, run, trust_source)
    else:
        record = opened.find(run)
        owner = f"run {record.id}"
        files = restoring.files_of(opened, record, trust_source)
    if not files:
        say(f"There is nothing to restore: {owner} has no file of yours.")
        return
    restoration = restoring.put_back(opened, files, record)
    lines = restoration_lines(opened, restoration, owner)
    say("\n".join(lines) or f"Your files are already as {owner} has them.")
    if restoration.outside:
        raise Exit(1)
