"""From a file or a folder to its words or its text, with any warnings about them."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from lmexp.data import clutter, files, suspicions
from lmexp.data.readers.brown import read_brown
from lmexp.data.readers.by_format import read_column
from lmexp.data.readers.table import PROSE_ADVICE, Column
from lmexp.data.vocabulary import normalise
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec

MAX_WORD_LENGTH = 10_000
MAX_TEXT = 70_000_000
MAX_WARNINGS = 8  # for a whole folder
ENOUGH_TO_JUDGE = 200_000  # characters of a text, or words of a list


@dataclass
class Corpus:
    """What some files hold. For running text, each of the `words` is a file's whole text."""

    words: list[str] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read(path: Path, spec: DataSpec) -> Corpus:
    """Read a file, or a folder's files one after another."""
    read_file = read_text if spec.kind == "text" else read_list
    whole = Corpus()
    for file in files.within(path):
        part = read_file(file, spec)
        whole.words += part.words
        whole.weights += part.weights
        whole.warnings += part.warnings
    del whole.warnings[MAX_WARNINGS:]
    return whole


def read_list(path: Path, spec: DataSpec) -> Corpus:
    """Read one file as a list of words."""
    column = read_column(path, spec)
    column = column.rewritten([cell.strip() for cell in column.cells])
    case_warnings = suspicions.about_case(column.cells[:ENOUGH_TO_JUDGE]) if spec.lowercase else []
    column = column.rewritten([normalise(cell, spec.lowercase) for cell in column.cells])
    column = _without_clutter(column, spec)
    _check_words(column.cells, path, spec)

    # A header that named the column is gone, and JSON has none.
    is_json = files.format_of(path, spec) in ("json", "jsonl")
    may_have_header = not isinstance(spec.column, str) and not is_json
    warnings = suspicions.about_list(column, may_have_header) + case_warnings
    return Corpus(column.cells, column.weights, [f"{path}, {warning}" for warning in warnings])


def _without_clutter(column: Column, spec: DataSpec) -> Column:
    """Remove what is surely no word, and with data.strip=true also what only seems to be none."""
    if not column.cells:
        return column
    if spec.strip:
        return column.rewritten(clutter.without_decorations(column.cells))
    if spec.delimiter == "none":  # which asks for the lines as they are
        return column
    if spec.weight is not None and _ends_in_its_sum(column):
        column = column.rewritten([*column.cells[:-1], ""])
    return column.rewritten(clutter.without_list_marks(column.cells))


def _ends_in_its_sum(column: Column) -> bool:
    *weights, last_weight = column.weights
    return clutter.is_totals_row(column.cells[-1]) and math.isclose(sum(weights), last_weight)


def _check_words(words: list[str], path: Path, spec: DataSpec) -> None:
    if not words and spec.column is not None:
        raise LmexpError(
            f"{path} has no words in the column '{spec.column}'. Fill it, or set data.column to "
            "another."
        )
    if not words:
        raise LmexpError(f"{path} is empty: it holds no words. Give it one word per line.")
    longest = max(words, key=len)
    if len(longest) > MAX_WORD_LENGTH:
        raise LmexpError(
            f"{path} has a word of {len(longest):,} characters ('{longest[:20]}...'), and the "
            f"limit is {MAX_WORD_LENGTH:,}. Give each word its own line. {PROSE_ADVICE}"
        )


def read_text(path: Path, spec: DataSpec) -> Corpus:
    """Read one file as running text."""
    file_format = files.format_of(path, spec)
    warnings = []
    if file_format == "brown":
        text = read_brown(path)
    elif file_format != "plain" or spec.column is not None:
        text = "".join(f"{cell}\n" for cell in read_column(path, spec).cells)
    else:
        whole_text = files.read_text(path, spec.encoding)
        text = whole_text.split("\n", spec.skip_rows)[-1]
        if files.suffix(path) in files.TABLE_SUFFIXES:
            warnings.append(f"{path} is read whole. data.column=NAME takes one column of it.")
    if len(text) > MAX_TEXT:
        raise LmexpError(f"{path} is over a text's limit of {MAX_TEXT:,} characters. Use a part.")

    will_be_split = spec.unit == "word" and file_format != "brown"
    if will_be_split and suspicions.is_tokenised(text[:ENOUGH_TO_JUDGE]):
        warnings.append(
            f"{path} looks tokenised already, and data.unit=word splits it further. "
            "data.unit=token splits at white space only, as published figures do."
        )
    text = normalise(clutter.without_licence(text), lowercase=False)
    return Corpus(words=[text], warnings=warnings)
