"""`lmexp data`, which describes a word list."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lmexp.cli.options import Format, StoreFolder
from lmexp.errors import LmexpError
from lmexp.wording import listed


def audit_words(
    words: Annotated[list[str] | None, Argument(metavar="[PATH] [data.KEY=VALUE]...")] = None,
    column: Annotated[str | None, Option(help="Short for data.column.")] = None,
    encoding: Annotated[str | None, Option(help="Short for data.encoding.")] = None,
    form: Format = "table",
    store: StoreFolder = "runs",  # Every command accepts it, though this one reads no store.
) -> None:
    """Audit a word list before training on it."""
    from lmexp.data.splits import load
    from lmexp.launch.app import compose_spec
    from lmexp.models.baselines import describe
    from lmexp.reporting import printing

    overrides = _overrides(words or [])
    if column:
        overrides.append(f"data.column={column}")
    if encoding:
        overrides.append(f"data.encoding={encoding}")
    spec = compose_spec(overrides)
    audit = describe(load(spec.data))
    if form == "json":
        printing.print_json(audit)
    else:
        printing.print_facts(printing.audit_facts(audit))


def _overrides(arguments: list[str]) -> list[str]:
    """Turn each argument into an override. One that is a path is short for data.path=PATH."""
    overrides = []
    paths = []
    for argument in arguments:
        is_path = "=" not in argument or Path(argument).exists()
        override = f"data.path={argument}" if is_path else argument
        overrides.append(override)
        key, _, value = override.partition("=")
        if key == "data.path":
            paths.append(value)
    if len(paths) > 1:
        raise LmexpError(
            f"data.path takes one path, and got {listed(paths)}. To read them as one, put them in "
            "a folder and give that. A validation file is data.val_path=FILE."
        )
    return overrides
