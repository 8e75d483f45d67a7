"""From a table's rows, in whatever format they came, to the one column that holds the words."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple, NoReturn, Self

from lmexp.data import files
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec
from lmexp.wording import counted

HEAD = 200  # the rows that decide what kind of file this is
HEADER_WITHIN = 10  # the rows among which a header is looked for
PROSE_WORDS = 8  # a row of this many words and no number may be a line of prose
PROSE_ADVICE = "If it is running text, set data.kind=text."

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)*%?")
_RULE = re.compile(r":?-[-+]{2,}:?")
_PLAIN_COUNT = re.compile(r"\d+(\.\d*)?(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}\.\d{3}")

ColumnKey = int | str  # a number from 0, or a name


class Row(NamedTuple):
    line: int  # where it starts in its file, from 1
    cells: list[str]


@dataclass(frozen=True)
class Column:
    """One cell of each row, with the row's line in the file and its weight."""

    cells: list[str]
    lines: Sequence[int]
    weights: list[float]

    @classmethod
    def unweighted(cls, cells: list[str], lines: Sequence[int]) -> Self:
        return cls(cells, lines, [1.0] * len(cells))

    def rewritten(self, cells: list[str]) -> "Column":
        """Return the column with these cells in place of its own, without those that are empty."""
        return Column(
            cells=list(compress(cells, cells)),
            lines=list(compress(self.lines, cells)),
            weights=list(compress(self.weights, cells)),
        )


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def pick_column(
    rows: Iterable[Row], path: Path, spec: DataSpec, field_names: list[str] | None = None
) -> Column:
    """Return the column that data.column names, weighted by the one that data.weight names.

    `field_names` are the columns' names if the format keeps them out of its rows, as JSON does.
    """
    rest = (row for row in rows if _has_text(row.cells))
    head = [row for row in islice(rest, HEAD) if not _is_rule(row)]
    if not head:
        return Column([], [], [])
    every_row = chain(head, rest)

    if field_names:
        if spec.column is None:
            _refuse_without_column(field_names, head, path, spec)
        indices = _indices_in(field_names, spec)
        if not indices:
            _refuse_unknown_column(field_names, path, spec)
        return _collect(every_row, indices, len(field_names), path)

    width = mode(len(row.cells) for row in reversed(head))  # in a tie, that of the later rows
    title_rows = _count_title_rows(head)
    if spec.column is None:
        only_first_is_filled = not any(_has_text(row.cells[1:]) for row in head)
        if width > 1 and not only_first_is_filled:
            _refuse_without_column(head[title_rows].cells, head, path, spec)
        return _collect(every_row, [0], 1, path)

    keys = _wanted_keys(spec)
    if all(isinstance(key, int) and key < width for key in keys):
        _refuse_title_or_header(head, title_rows, int(keys[0]), path)
        return _collect(every_row, [int(key) for key in keys], width, path)

    for position in range(title_rows, min(title_rows + HEADER_WITHIN, len(head))):
        header = head[position].cells
        indices = _indices_in(header, spec)
        if indices:
            below = chain(head[position + 1 :], rest)
            body = (row for row in below if row.cells != header)  # joined files repeat it
            return _collect(body, indices, max(width, len(header)), path)
    _refuse_unknown_column(head[title_rows].cells, path, spec)


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _is_rule(row: Row) -> bool:
    """Say whether a row is the line that Markdown or a database draws under a header."""
    filled = [cell.strip() for cell in row.cells if cell.strip()]
    return len(row.cells) > 1 and all(map(_RULE.fullmatch, filled))


def _count_filled(row: Row) -> int:
    return sum(1 for cell in row.cells if cell.strip())


def _count_title_rows(head: list[Row]) -> int:
    """Count the rows with a single cell that stand above a wider table."""
    if mode(map(_count_filled, head)) == 1:
        return 0
    return next(position for position, row in enumerate(head) if _count_filled(row) > 1)


def _wanted_keys(spec: DataSpec) -> list[ColumnKey]:
    return [key for key in (spec.column, spec.weight) if key is not None]


def _index_of(key: ColumnKey | None, header: list[str]) -> int | None:
    """Find a column. A number beyond the last column is a name, such as a year."""
    if isinstance(key, int) and key < len(header):
        return key
    names = [name.strip().casefold() for name in header]
    name = str(key).strip().casefold()
    return names.index(name) if name in names else None


def _indices_in(header: list[str], spec: DataSpec) -> list[int]:
    """Return the index of the words' column and of any weights', or nothing if one is absent."""
    indices = []
    for key in _wanted_keys(spec):
        index = _index_of(key, header)
        if index is None:
            return []
        indices.append(index)
    return indices


def _collect(body: Iterable[Row], indices: list[int], width: int, path: Path) -> Column:
    """Take each row's word from the first of the `indices`, and its weight from any second."""
    last_index = max(indices)
    is_weighted = len(indices) > 1
    words = []
    lines = []
    weights = []
    for line, cells in body:
        if len(cells) <= last_index or _has_text(cells[width:]):
            raise LmexpError(
                f"{path}, line {line}: {counted(len(cells), 'cell')} where the table has {width}. "
                "Mend or remove that row, or set data.delimiter."
            )
        word = cells[indices[0]].strip()
        if not word:
            continue
        weight = _parse_count(cells[indices[1]].strip(), line, path) if is_weighted else 1.0
        if weight > 0:
            words.append(word)
            lines.append(line)
            weights.append(weight)
    return Column(words, lines, weights)


def _parse_count(cell: str, line: int, path: Path) -> float:
    """Read a weight. 1,234 and 1.234 each mean two things, by where the file was saved."""
    is_plain = _PLAIN_COUNT.fullmatch(cell) and not _THOUSANDS_OR_DECIMAL.fullmatch(cell)
    if not is_plain or not math.isfinite(float(cell)):
        raise LmexpError(
            f"{path}, line {line}: '{cell}' is no plain count. Write it as in 1234 or 0.25, with "
            "no separator of thousands, or set data.weight to another column."
        )
    return float(cell)


def _describe_columns(header: list[str]) -> str:
    return ", ".join(f"{index} '{name.strip()[:40]}'" for index, name in enumerate(header))


def _refuse_without_column(
    header: list[str], head: list[Row], path: Path, spec: DataSpec
) -> NoReturn:
    message = (
        f"{path} looks like a table, with the columns {_describe_columns(header)}. Choose one with "
        "data.column=NAME or data.column=NUMBER"
    )
    if files.format_of(path, spec) == "plain":
        message += ", or read whole lines with data.delimiter=none"
    message += "."
    if mode(map(_may_be_prose, head)):  # most lines of a novel have a comma too
        message += f" {PROSE_ADVICE}"
    raise LmexpError(message)


def _may_be_prose(row: Row) -> bool:
    words = " ".join(row.cells).split()
    return len(words) >= PROSE_WORDS and not any(map(is_number, row.cells))


def _refuse_unknown_column(header: list[str], path: Path, spec: DataSpec) -> NoReturn:
    setting = "column" if _index_of(spec.column, header) is None else "weight"
    raise LmexpError(
        f"{path} has no column '{getattr(spec, setting)}'. Set data.{setting} to one of "
        f"{_describe_columns(header)}."
    )


def _refuse_title_or_header(head: list[Row], title_rows: int, words_index: int, path: Path) -> None:
    """Raise if the table seems to start with a title or a header.

    With columns chosen by number, a title or a header would be learnt as a word.
    """
    first = head[title_rows]
    second = head[min(title_rows + 1, len(head) - 1)]
    lacks_numbers = not any(map(is_number, first.cells)) and any(map(is_number, second.cells))
    is_header = lacks_numbers and not _shares_a_value(first, head, words_index)
    if title_rows or is_header:
        first_of_body = second if is_header else first
        raise LmexpError(
            f"{path}, line {head[0].line}: '{head[0].cells[0]}' looks like a title or a header. "
            f"Skip it with data.skip_rows={first_of_body.line - 1}, or name the column."
        )


def _shares_a_value(row: Row, head: list[Row], words_index: int) -> bool:
    """Say whether a cell beside the word recurs in its column, as a header's cell would not."""
    others = [other.cells for other in head if other.cells != row.cells]
    for index, cell in enumerate(row.cells):
        if index == words_index or not cell.strip():
            continue
        repeats = sum(1 for cells in others if cells[index : index + 1] == [cell])
        if repeats > 1:
            return True
    return False
