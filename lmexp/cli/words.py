"""The subcommand that audits a word list."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lmexp.cli.options import TableOrJson


def data(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[PATH] [data.KEY=VALUE]...",
            help="The file, and data settings as for training.",
        ),
    ] = None,
    column: Annotated[str | None, Option(help="Short for data.column.")] = None,
    encoding: Annotated[str | None, Option(help="Short for data.encoding.")] = None,
    form: TableOrJson = "table",
    store: Annotated[str, Option(hidden=True)] = "runs",  # accepted, as everywhere, and not needed
) -> None:
    """Audit a word list before training on it."""
    from lmexp.data.splits import load
    from lmexp.launch.app import compose_spec
    from lmexp.reporting import listing
    from lmexp.store.datasets import describe

    overrides = [w if "=" in w and not Path(w).exists() else f"data.path={w}" for w in words or []]
    overrides += [f"data.{k}={v}" for k, v in {"column": column, "encoding": encoding}.items() if v]
    audit = describe(load(compose_spec(overrides).data))
    if form == "json":
        return listing.print_json(audit)
    listing.print_facts(listing.audit_facts(audit))
