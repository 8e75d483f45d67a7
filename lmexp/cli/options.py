"""The arguments that several subcommands share."""

from typing import Annotated, Literal

from typer import Argument, Option

StoreDir = Annotated[str, Option("--store", metavar="DIR", help="The store's folder.")]
SweepName = Annotated[str, Option("--sweep", metavar="S", help="A sweep's name or id prefix.")]
RunId = Annotated[
    str | None, Argument(help="An id prefix, or champion; by default the latest sweep's best run.")
]
DataPath = Annotated[
    list[str] | None, Option("--data", metavar="PATH", help="A file of its words that has moved.")
]
TableOrJson = Annotated[Literal["table", "json"], Option("--format", help="How to print.")]
Eps = Annotated[
    float | None, Option(help="The smallest worthwhile gain, in nats; by default the sweep's.")
]
Trust = Annotated[
    bool,
    Option("--trust-source", help="Execute the store's copy of the model, which was never yours."),
]
SplitName = Annotated[Literal["val", "test"], Option(help="Keep test for the final report.")]
