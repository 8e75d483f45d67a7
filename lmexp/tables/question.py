"""What the user asks of a table: the options of the command line, or Python's keywords."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lmexp.errors import LmexpError, unknown
from lmexp.tables.conditions import Condition

KEYWORDS = (
    "table",
    "metric",
    "keys",
    "where",
    "ignore",
    "cost",
    "maximize",
    "minimize",
    "unfinished",
)


@dataclass(frozen=True)
class Question:
    source: Any  # a path, wandb://ENTITY/PROJECT or a DataFrame
    metric: str | None
    keys: list[str]
    asked: list[str]  # the keys that a plateau or a forecast is about
    where: list[Condition]
    ignore: list[str]
    cost: str | None
    maximize: bool | None  # None if the user has not said
    unfinished: bool
    eps: float | None

    @classmethod
    def of(
        cls, keywords: Mapping[str, Any], eps: float | None = None, asked: Iterable[str] = ()
    ) -> "Question":
        for name in keywords:
            if name not in KEYWORDS:
                raise unknown("argument", name, KEYWORDS)
        if keywords.get("table") is None:
            raise LmexpError(f"--{min(keywords)} is for a table. Name one with --table FILE.")
        where = keywords.get("where") or []
        if isinstance(where, str):
            where = [where]
        return cls(
            source=keywords["table"],
            metric=keywords.get("metric") or None,
            keys=_names(keywords.get("keys")),
            asked=list(asked),
            where=[Condition.parse(condition) for condition in where],
            ignore=_names(keywords.get("ignore")),
            cost=keywords.get("cost") or None,
            maximize=_direction(keywords.get("maximize"), keywords.get("minimize")),
            unfinished=bool(keywords.get("unfinished")),
            eps=eps,
        )

    @property
    def filtered(self) -> list[str]:
        """The columns that --where tests."""
        return [condition.column for condition in self.where]

    @property
    def columns(self) -> list[str]:
        """Every column that the user has named."""
        names = [self.metric, self.cost, *self.keys, *self.asked, *self.filtered, *self.ignore]
        return [name for name in names if name]


def _names(names: str | Iterable[str] | None) -> list[str]:
    if isinstance(names, str):
        names = names.split(",")
    stripped = [name.strip() for name in names or ()]
    return [name for name in stripped if name]


def _direction(maximize: bool | None, minimize: bool | None) -> bool | None:
    if maximize and minimize:
        raise LmexpError("Give --maximize or --minimize, and not both.")
    return False if minimize else maximize
