"""The choice of a reader for a file."""

import re
from pathlib import Path

from lmexp.data import files
from lmexp.data.readers import delimited, dictionaries, fasta, json_items, workbook
from lmexp.data.readers.table import Column, pick_column
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec

_CODE_FENCE = re.compile(r"```\w*")  # around what was copied from a chat or a README
_EXCEL_DELIMITER = re.compile(r"sep=([;,|\t])")  # a first line that tells Excel a CSV's delimiter


def read_column(path: Path, spec: DataSpec) -> Column:
    """Return one cell for each row of a file: the whole line, or the column that was asked for."""
    match files.format_of(path, spec):
        case "xlsx":
            return pick_column(workbook.workbook_rows(path, spec), path, spec)
        case "json":
            return json_items.json_column(path, spec)
        case "jsonl":
            return json_items.json_lines_column(path, spec)
        case "fasta":
            lines = _read_lines(path, spec)
            return fasta.sequences(lines[spec.skip_rows :], spec.skip_rows)
        case _:
            return _plain_column(path, spec)


def _is_surely_table(path: Path, spec: DataSpec) -> bool:
    return spec.column is not None or files.suffix(path) in files.TABLE_SUFFIXES


def _read_lines(path: Path, spec: DataSpec) -> list[str]:
    text = files.read_text(path, spec.encoding)
    if not _is_surely_table(path, spec):  # so all of it will be tokens
        files.check_memory(path, len(text))  # before minutes go on reading it
    return text.split("\n")


def _plain_column(path: Path, spec: DataSpec) -> Column:
    """Read plain text, which may be a word on each line, a dictionary or a table."""
    skipped = spec.skip_rows
    every_line = _read_lines(path, spec)
    lines = every_line[skipped:]
    if spec.delimiter == "none":
        return _whole_lines(lines, skipped)

    if spec.format == "auto" and spec.column is None and fasta.is_fasta(lines):
        return fasta.sequences(lines, skipped)
    _blank_code_fence(lines)

    if spec.delimiter in ("auto", "space") and dictionaries.is_pronouncing_dictionary(lines):
        if spec.column is None:
            raise LmexpError(
                f"{path} looks like a pronouncing dictionary: each line has a word and then its "
                "sounds. Read the words with data.delimiter=space data.column=0, or whole lines "
                "with data.delimiter=none."
            )
        return pick_column(dictionaries.pronouncing_rows(lines, skipped), path, spec)

    suffix = files.suffix(path)
    if spec.delimiter == "auto" and dictionaries.is_spelling_dictionary(every_line, suffix):
        return pick_column(dictionaries.spelling_rows(every_line, skipped), path, spec)

    declared = _take_declared_delimiter(lines)
    if spec.delimiter == "auto":
        delimiter = declared or delimited.detect_delimiter(lines)
    else:
        delimiter = delimited.DELIMITERS[spec.delimiter]

    if delimiter == " ":
        return pick_column(delimited.spaced_rows(lines, skipped), path, spec)
    if delimiter or _is_surely_table(path, spec):
        return pick_column(delimited.csv_rows(lines, delimiter or ",", path, skipped), path, spec)
    return _whole_lines(lines, skipped)


def _blank_code_fence(lines: list[str]) -> None:
    """Blank the first and the last line if they are a code fence. The others keep their numbers."""
    if not lines or not _CODE_FENCE.fullmatch(lines[0].strip()):
        return
    last = max(index for index, line in enumerate(lines) if line.strip())
    if lines[last].strip() == "```":
        lines[0] = lines[last] = ""


def _take_declared_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter that the first line declares, if it does, and blank that line."""
    declaration = _EXCEL_DELIMITER.fullmatch(lines[0]) if lines else None
    if declaration is None:
        return None
    lines[0] = ""
    return declaration[1]


def _whole_lines(lines: list[str], skipped: int) -> Column:
    return Column.unweighted(lines, range(skipped + 1, skipped + len(lines) + 1))
