"""Tables in plain text, whose cells are parted by a delimiter or aligned with spaces."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from lmexp.data import files
from lmexp.data.readers.table import HEAD, Row, is_number
from lmexp.errors import LmexpError

DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
NEARLY_ALL = 0.9
_ANY_SPACE = re.compile(r"\s+")
_RUN_OF_SPACES = re.compile(r"\s\s+")


class _Numbers(NamedTuple):
    """How many numbers stand before a line's text, and how many after it."""

    before: int
    after: int


def spread_sample(lines: list[str]) -> list[str]:
    """Return some lines from all over a file, none of them blank."""
    stride = max(1, len(lines) // HEAD)
    return [line for line in lines[::stride] if line.strip()]


def detect_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter that most lines hold, if there is one."""
    filled = (line.strip() for line in lines if line.strip())
    head = list(islice(filled, HEAD))
    lines_with = {mark: sum(mark in line for line in head) for mark in "\t;,|"}
    enough = max(NEARLY_ALL * max(lines_with.values()), len(head) / 2)
    for mark, count in lines_with.items():  # in order: a table of semicolons may have commas too
        if count > enough:
            return mark

    # Words may hold spaces, so those count only in runs or beside a number, on nearly every line.
    sample = spread_sample(lines)
    aligned = sum("  " in line.strip() or any(_numbers_around(line)) for line in sample)
    return " " if aligned > NEARLY_ALL * len(sample) else None


def _numbers_around(line: str) -> _Numbers:
    numeric = [is_number(part) for part in line.split()]
    if all(numeric):
        return _Numbers(0, 0)
    return _Numbers(before=numeric.index(False), after=numeric[::-1].index(False))


def spaced_rows(lines: list[str], skipped: int) -> Iterator[Row]:
    """Yield the rows of a table whose cells are parted by spaces.

    The numbers at either end of a line are cells. Words may hold a space, so the text between is
    parted at single spaces only if the table has neither such numbers nor runs of spaces.
    """
    head = [line.strip() for line in lines[:HEAD] if line.strip()] or [""]
    numbers = mode(map(_numbers_around, head))
    has_runs = mode("  " in line for line in head)
    if has_runs or any(numbers):
        gap = _RUN_OF_SPACES
        most_splits = 0  # which sets no limit
    else:
        gap = _ANY_SPACE
        most_splits = mode(len(line.split()) for line in head) - 1

    for number, line in enumerate(lines, skipped + 1):
        *leading, rest = line.strip().split(None, numbers.before) or [""]
        text, *trailing = rest.rsplit(None, numbers.after) or [""]
        yield Row(number, [*leading, *gap.split(text, most_splits), *trailing])


def csv_rows(lines: list[str], delimiter: str, path: Path, skipped: int) -> Iterator[Row]:
    """Yield the rows of a CSV file, of which `skipped` lines came before these."""
    csv.field_size_limit(files.MAX_FILE_BYTES)
    ended_lines = (f"{line}\n" for line in lines)  # a quoted cell may go on in the next line
    reader = csv.reader(ended_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = skipped + 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise LmexpError(f"{path}, line {start}: {error}. Check that row's quotes.") from error
