"""The options that make a command answer from a table of runs instead of the store.

`recommend`, `report`, `plateau` and `forecast` each take all of them, and gather them in a
`TableOptions`, so mypy names any command that lacks a new one.
"""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Option

Table = Annotated[
    str | None,
    Option(metavar="RUNS", help="A CSV file, a wandb folder, or wandb://ENTITY/PROJECT."),
]
Metric = Annotated[str | None, Option(help="The table's column of scores.")]
Keys = Annotated[str | None, Option(metavar="A,B", help="Its columns of settings.")]
Ignore = Annotated[list[str] | None, Option(metavar="A,B", help="Columns that change no score.")]
Cost = Annotated[str | None, Option(help="A column; by default the numeric keys.")]
Maximize = Annotated[bool, Option("--maximize", help="Higher is better.")]
Minimize = Annotated[bool, Option("--minimize", help="Lower is better.")]
Unfinished = Annotated[bool, Option("--unfinished", help="Keep unfinished rows.")]


@dataclass(frozen=True)
class TableOptions:
    table: str | None
    metric: str | None
    keys: str | None
    where: list[str] | None
    ignore: list[str] | None
    cost: str | None
    maximize: bool
    minimize: bool
    unfinished: bool

    def keywords(self) -> dict[str, Any]:
        """Return the options that the user gave, as keywords for `lmexp.recommend` and the like."""
        options = asdict(self)
        if self.ignore:
            options["ignore"] = ",".join(self.ignore)
        return {name: value for name, value in options.items() if value not in (None, False)}
