"""JSON and JSON Lines, whose items are words, lists of cells, or records with named fields."""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any

from lmexp.data import files
from lmexp.data.readers.table import Column, Row, pick_column
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec

_NO_TEXT = re.compile("[\0\ud800-\udfff]")  # which JSON's escapes can spell

Items = dict[int, Any]  # by their number in the list, or by their line


def json_column(path: Path, spec: DataSpec) -> Column:
    """Return the words of a file that is one JSON value."""
    content = _parse(files.read_text(path, spec.encoding), path, first_line=1)
    numbered = enumerate(_find_list(content, path, spec), 1)
    return _column_of(dict(islice(numbered, spec.skip_rows, None)), path, spec)


def json_lines_column(path: Path, spec: DataSpec) -> Column:
    """Return the words of a file that has a JSON value on each line."""
    lines = files.read_text(path, spec.encoding).split("\n")
    items = {}
    for number, line in enumerate(lines[spec.skip_rows :], spec.skip_rows + 1):
        if line.strip():
            items[number] = _parse(line, path, number)
    return _column_of(items, path, spec)


def _parse(text: str, path: Path, first_line: int) -> Any:
    """Parse JSON, and keep each number as it was written."""
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        fix = "Mend it there"
        if error.msg == "Extra data":
            fix = "If it has an item on each line, set data.format=jsonl"
        raise LmexpError(f"{path}, line {line}: not JSON ({error.msg}). {fix}.") from error
    except RecursionError as error:
        raise LmexpError(f"{path} is nested too deeply. Give it one list of words.") from error


def _find_list(content: Any, path: Path, spec: DataSpec) -> list[Any]:
    """Return the list of items, which objects may wrap."""
    if isinstance(content, list):
        return content
    if not isinstance(content, dict):
        return [content]
    lists = {key: value for key, value in content.items() if isinstance(value, list) and value}
    if lists:
        return _choose_list(lists, path, spec)
    inner_objects = [value for value in content.values() if isinstance(value, dict)]
    if len(inner_objects) == 1:
        return _find_list(inner_objects[0], path, spec)
    return [[key, value] for key, value in content.items()]  # such as each word with its count


def _choose_list(lists: dict[str, list[Any]], path: Path, spec: DataSpec) -> list[Any]:
    """Return the list that data.column names, or else the only one."""
    name = str(spec.column)
    if name not in lists:
        if len(lists) > 1:
            raise LmexpError(
                f"{path} holds several lists: {', '.join(islice(lists, 12))}. Choose one with "
                "data.column=NAME."
            )
        return next(iter(lists.values()))
    items = lists[name]
    if isinstance(spec.column, str) and not isinstance(items[0], dict):
        return [{name: word} for word in items]  # so that data.column names a field too
    return items


def _column_of(items: Items, path: Path, spec: DataSpec) -> Column:
    records = (item for item in items.values() if isinstance(item, dict))
    field_names = list(dict.fromkeys(name for record in records for name in record))
    rows = [Row(number, _cells_of(item, field_names)) for number, item in items.items()]

    holds_bare_words = not field_names and all(len(row.cells) == 1 for row in rows)
    if holds_bare_words and not spec.column and spec.weight is None:
        column = Column.unweighted([row.cells[0] for row in rows], list(items))
    else:
        column = pick_column(rows, path, spec, field_names)

    for number, cell in zip(column.lines, column.cells, strict=True):
        if _NO_TEXT.search(cell):
            raise LmexpError(f"{path}, item {number}: {cell!r} is not valid text. Remove it.")
    return column


def _cells_of(item: Any, field_names: list[str]) -> list[str]:
    if isinstance(item, dict):
        return [_as_text(item.get(name)) for name in field_names]
    if isinstance(item, list):
        return [_as_text(value) for value in item]
    return [_as_text(item)]


def _as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
