"""Text and tables for the terminal. Data goes to stdout, and remarks go to stderr."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache

from rich.cells import cell_len

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, so that a word list cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@cache
def say_once(text: str) -> None:
    """For a remark that each batch of a sweep would repeat."""
    say(text)


def show(text: str = "") -> None:
    print(printable(text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns, never cut to fit. Rich's own table takes a millisecond a row."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    columns = []
    for cells in zip(*lines, strict=True):
        if any(cells[1:]):
            width = max(map(cell_len, cells))
            numeric = all(re.fullmatch(r"[-+\d.,e ±]*", cell) for cell in cells[1:])
            gaps = [" " * (width - cell_len(cell)) for cell in cells]
            padded = [g + c if numeric else c + g for c, g in zip(cells, gaps, strict=True)]
            columns.append([padded[0], "─" * width, *padded[1:]])
    print("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))
