"""What several subcommands share."""

from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
Eps = Annotated[float | None, Option(help="The smallest worthwhile gain; by default the sweep's.")]
Trust = Annotated[bool, Option("--trust-source", help="Execute stored code that was never yours.")]
SplitName = Annotated[Literal["val", "test"], Option(help="Keep test for the final report.")]


def _lazy(name: str) -> Any:
    """A module that is imported at its first use, so that --help is instant."""
    return type("Lazy", (), {"__getattr__": lambda _, key: getattr(import_module(name), key)})()


if TYPE_CHECKING:
    from lmexp import api as api
    from lmexp.reporting import printing as printing
    from lmexp.store import folder as folder
else:
    api, folder = _lazy("lmexp.api"), _lazy("lmexp.store.folder")
    printing = _lazy("lmexp.reporting.printing")
