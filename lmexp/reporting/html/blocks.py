"""The pieces of text that a page is built from. The templates escape every one of them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Block(NamedTuple):
    """One element of running text."""

    tag: Literal["p", "pre", "h3"]
    text: str
    css_class: str = ""
    code: str = ""  # a command that ends the sentence


def paragraph(text: str) -> Block:
    return Block("p", text)


def verdict(text: str) -> Block:
    return Block("p", text, "verdict")


def warning(text: str, command: str = "") -> Block:
    return Block("p", text, "warning", command)


def heading(text: str) -> Block:
    return Block("h3", text)


def preformatted(text: str) -> Block:
    return Block("pre", text)


def settled_or_not(is_settled: bool) -> str:
    return "This is settled." if is_settled else "This is not settled."


class Grid(NamedTuple):
    """The cells of an HTML table."""

    header: list[str]
    rows: list[list[str]]
    note: str = ""  # goes under it


def grid(header: Sequence[str], rows: Sequence[Sequence[str]], note: str = "") -> Grid:
    """Make a table of these cells, without the columns that are empty in every row."""
    filled = [column for column in range(len(header)) if any(row[column] for row in rows)]

    def filled_cells(row: Sequence[str]) -> list[str]:
        return [row[column] for column in filled]

    return Grid(filled_cells(header), [filled_cells(row) for row in rows], note)
