"""The options and arguments that several commands take."""

from typing import Annotated, Literal

from typer import Argument, Option

Run = Annotated[str | None, Argument(help="An id prefix, or champion; by default the best run.")]
Sweep = Annotated[str, Option("--sweep", metavar="S", help="A sweep's name or id prefix.")]
StoreFolder = Annotated[str, Option(metavar="DIR", help="The store's folder.")]
Format = Annotated[Literal["table", "json"], Option("--format", help="How to print.")]
Split = Annotated[Literal["val", "test"], Option(help="Keep test for the final report.")]
Eps = Annotated[float | None, Option(help="The smallest worthwhile gain.")]
Where = Annotated[list[str] | None, Option(metavar="TEST", help="As in seed=0 or 'steps<9'.")]
TrustSource = Annotated[bool, Option("--trust-source", help="Run a stranger's code.")]
MovedData = Annotated[
    list[str] | None, Option(metavar="PATH", help="A file of its words, if moved.")
]
