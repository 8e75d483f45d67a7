"""Pick the words out of a table, and notice a table that was passed as a word list."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import mode

from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec
from lmexp.terminal import counted

DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|"}
_HEAD = 200  # rows that decide what kind of file this is
Row = tuple[int, list[str]]  # line number, cells


def cells(lines: list[str], path: Path, spec: DataSpec) -> Iterable[str]:
    """One cell per row: the whole line, or the column asked for."""
    if spec.delimiter == "none":
        return lines
    delimiter = DELIMITERS.get(spec.delimiter) or _delimiter(lines)
    if spec.column is None and not delimiter and path.suffix.lower() not in (".csv", ".tsv"):
        return lines
    rows = _rows(lines, delimiter or ",", path, spec.skip_rows)
    head = list(islice(rows, _HEAD))
    if not head:
        return []
    width = mode(len(row) for _, row in reversed(head))
    # Rows with a single cell above a wider table are its title.
    top = next((i for i, (_, row) in enumerate(head) if _filled(row) >= min(width, 2)), 0)
    columns = ", ".join(f"{i} '{name.strip()}'" for i, name in enumerate(head[top][1]))
    if spec.column is None:
        raise LmexpError(
            f"{path} looks like a table, with the columns {columns}. Choose one with "
            "data.column=NAME or data.column=NUMBER, or read whole lines with data.delimiter=none."
        )
    if isinstance(spec.column, str):
        for i, (_, row) in enumerate(head[top : top + 10], top):
            names = [name.strip().casefold() for name in row]
            if (wanted := spec.column.strip().casefold()) in names:
                body = (r for r in chain(head[i + 1 :], rows) if r[1] != row)  # repeated headers
                return _column(body, names.index(wanted), max(width, len(row)), path)
    elif spec.column < width:
        header = len(head) > top + 1 and _numbers(head[top][1]) == 0 < _numbers(head[top + 1][1])
        if top or header:
            raise LmexpError(
                f"{path}, line {head[0][0]}: '{head[0][1][0]}' looks like a title or a header. "
                f"Skip it with data.skip_rows={head[top + header][0] - 1}, or name the column."
            )
        return _column(chain(head, rows), spec.column, width, path)
    raise LmexpError(f"{path} has no column '{spec.column}'. Set data.column to one of {columns}.")


def _delimiter(lines: list[str]) -> str | None:
    """The separator that most lines hold, if there is one."""
    head = list(islice(filter(None, map(str.strip, lines)), _HEAD))
    holding = {mark: sum(mark in line for line in head) for mark in DELIMITERS.values()}
    enough = max(0.9 * max(holding.values()), len(head) / 2)
    return next((mark for mark, count in holding.items() if count > enough), None)


def _rows(lines: list[str], delimiter: str, path: Path, skipped: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = skipped + 1
    try:
        for row in reader:
            if _filled(row):
                yield start, row
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise LmexpError(f"{path}, line {start}: {error}. Check that row's quotes.") from error


def _column(rows: Iterable[Row], index: int, width: int, path: Path) -> Iterator[str]:
    for line, row in rows:
        if len(row) <= index or _filled(row[width:]):
            raise LmexpError(
                f"{path}, line {line}: {counted(len(row), 'cell')} where the table has {width}. "
                "Mend or remove that row, or set data.delimiter."
            )
        yield row[index]


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _numbers(row: list[str]) -> int:
    return sum(cell.strip().replace(".", "").isdigit() for cell in row)
