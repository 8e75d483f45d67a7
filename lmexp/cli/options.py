"""What several subcommands share."""

import inspect
from collections.abc import Callable
from functools import wraps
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


def _table(
    table: Annotated[str | None, Option(metavar="FILE", help="Any project's runs, as CSV.")] = None,
    metric: Annotated[str | None, Option(help="The table's column of scores.")] = None,
    keys: Annotated[str | None, Option(metavar="A,B", help="Its columns of settings.")] = None,
    where: Annotated[list[str] | None, Option(metavar="TEST", help="As in 'depth<9'.")] = None,
    cost: Annotated[str | None, Option(help="A column; by default the numeric keys.")] = None,
    maximize: Annotated[bool, Option("--maximize", help="Higher is better.")] = False,
    unfinished: Annotated[bool, Option("--unfinished", help="Keep unfinished rows.")] = False,
) -> None:
    """The options that read a table in place of a sweep."""


def or_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets those of them that were given, as its `**table`."""
    own, theirs = (inspect.signature(function).parameters for function in (command, _table))

    @wraps(command)
    def wrapped(**given: Any) -> None:
        command(**{name: value for name, value in given.items() if value or name not in theirs})

    *named, _ = own.values()
    vars(wrapped)["__signature__"] = inspect.Signature([*named, *theirs.values()])
    wrapped.__annotations__ = command.__annotations__ | _table.__annotations__
    return wrapped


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
