"""The conditions of --where, for tables and for `lmexp runs`."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lmexp.errors import LmexpError, unknown
from lmexp.settings.values import Flat, Value
from lmexp.tables.cells import is_number, parse
from lmexp.wording import literal

_ORDERINGS: dict[str, Any] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Condition:
    """A test of one column, such as `steps<1000`."""

    column: str
    sign: str
    text: str

    @classmethod
    def parse(cls, condition: str) -> "Condition":
        match = re.fullmatch(r"(.+?)(<=|>=|!=|=|<|>)(.*)", condition, re.DOTALL)
        if not match:
            raise LmexpError(f"'{condition}' is no condition. Write one like 'val_nll<2.2'.")
        column, sign, text = map(str.strip, match.groups())
        return cls(column, sign, text)

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.text}"

    @cached_property
    def _operand(self) -> Value:
        return parse(self.text)

    def holds(self, value: Value) -> bool:
        """Numbers are compared with numbers, and text with text. The two are never in order."""
        both_numbers = is_number(value) and is_number(self._operand)
        if self.sign in _ORDERINGS:
            both_text = isinstance(value, str) and isinstance(self._operand, str)
            comparable = both_numbers or both_text
            return comparable and _ORDERINGS[self.sign](value, self._operand)
        equal = value == self._operand if both_numbers else literal(value) == self.text
        return equal if self.sign == "=" else not equal


def matching(rows: list[Flat], conditions: Sequence[str]) -> list[Flat]:
    """Keep the rows that meet all the conditions. A row that lacks a column meets none on it."""
    known = {column for row in rows for column in row}
    for condition in map(Condition.parse, conditions):
        column = condition.column
        if known and column not in known:
            raise unknown("column", column, known)
        rows = [row for row in rows if column in row and condition.holds(row[column])]
    return rows
