"""Text for the terminal. Data goes to stdout; everything said about it goes to stderr."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def use_utf8() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]


def printable(text: str) -> str:
    """Spell out control characters, so that a word list cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show(text: str = "") -> None:
    print(printable(text))


def literal(value: Any) -> str:
    """A setting's value as it is typed on the command line."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def label(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={literal(value)}" for key, value in values.items())


def number(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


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
