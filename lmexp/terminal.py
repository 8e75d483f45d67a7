"""Text and tables for the terminal. Data goes to stdout, and remarks go to stderr."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache

from rich.cells import cell_len

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NUMERIC = re.compile(r"[-+\d.,e ±]*")


def printable(text: str) -> str:
    """Spell out control characters, so that a word list cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    """Print a remark to standard error."""
    print(printable(text), file=sys.stderr, flush=True)


@cache
def say_once(text: str) -> None:
    """Print a remark that each batch of a sweep would otherwise repeat."""
    say(text)


def show(text: str = "") -> None:
    """Print a command's answer to standard output."""
    print(printable(text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns, never cut to fit, and leave out those that are empty.

    Rich's own table takes a millisecond a row, which is too slow for a large store.
    """
    columns = []
    for title, *cells in zip(header, *rows, strict=True):
        if any(cells):
            columns.append(_column(printable(title), [printable(cell) for cell in cells]))
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    print("\n".join(lines))


def _column(title: str, cells: list[str]) -> list[str]:
    """Return the title, a rule and the cells, all of one width. Numbers are set to the right."""
    width = max(cell_len(text) for text in (title, *cells))
    is_numeric = all(_NUMERIC.fullmatch(cell) for cell in cells)

    def padded(text: str) -> str:
        padding = " " * (width - cell_len(text))  # some characters are two cells wide
        return padding + text if is_numeric else text + padding

    return [padded(title), "─" * width, *map(padded, cells)]
