"""Rows of runs as they were read, wherever they came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TypeVar

from lmexp.errors import LmexpError
from lmexp.settings.values import Value
from lmexp.tables.conditions import Condition

T = TypeVar("T")

MOST_ROWS = 100_000
MOST_CELLS = 5_000_000


class Role(Enum):
    """What a column says about a run."""

    SETTING = auto()  # it may have been chosen, and so may have changed the score
    DATA = auto()  # a setting that names the data, across which scores do not compare
    LENGTH = auto()  # how far the run got, in steps or epochs
    SEED = auto()
    SCORE = auto()  # anything that was measured
    STATE = auto()  # whether the run finished
    LABEL = auto()  # an id, a path or a time, which changes no score
    NAME = auto()  # a label that several runs share, and that may stand for their settings


@dataclass(frozen=True)
class Sheet:
    """Columns of equal length, with a cell for each run. An empty cell is None."""

    name: str  # as the user gave it
    columns: dict[str, list[Value]]
    declared: dict[str, Role] = field(default_factory=dict)  # where the source says so
    unclear: dict[str, str] = field(default_factory=dict)  # by column, a cell such as 1.000
    grouped: dict[str, str] = field(default_factory=dict)  # one such as 2,045 that was read as 2045

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, rows: Sequence[int]) -> "Sheet":
        """Keep the rows with these numbers, which are in ascending order."""
        if len(rows) == len(self):
            return self
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns)

    def meeting(self, conditions: Sequence[Condition]) -> list[int]:
        """Return the numbers of the rows that meet all the conditions."""
        rows = list(range(len(self)))
        for condition in conditions:
            cells = self.columns[condition.column]
            rows = [row for row in rows if condition.holds(cells[row])]
        return rows

    def rows(self, names: Sequence[str]) -> list[tuple[Value, ...]]:
        """Return each row's cells in these columns."""
        if not names:
            return [()] * len(self)
        return list(zip(*(self.columns[name] for name in names), strict=True))

    def spelt_as(self, names: Iterable[str]) -> "Sheet":
        """Rename the columns that differ from one of these names only in their capitals."""
        spelling = {column: column for column in self.columns}
        for name in names:
            alike = [column for column in self.columns if column.casefold() == name.casefold()]
            if len(alike) == 1:
                spelling[alike[0]] = name
        return Sheet(
            self.name,
            _renamed(self.columns, spelling),
            _renamed(self.declared, spelling),
            _renamed(self.unclear, spelling),
            _renamed(self.grouped, spelling),
        )


def _renamed(by_column: Mapping[str, T], spelling: Mapping[str, str]) -> dict[str, T]:
    return {spelling[column]: value for column, value in by_column.items()}


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > MOST_ROWS:
        raise LmexpError(
            f"{name} has more than {MOST_ROWS:,} rows, which is the limit. "
            "Keep only the runs that the question is about."
        )
    if rows * columns > MOST_CELLS:
        raise LmexpError(
            f"{name} has more than {MOST_CELLS:,} cells, which is the limit. "
            f"Keep only the settings, the seed and the metric of its {columns:,} columns."
        )
