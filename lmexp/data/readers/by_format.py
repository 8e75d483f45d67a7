"""The choice of a reader for a file."""

from pathlib import Path

from lmexp.data import files
from lmexp.data.readers import delimited, dictionaries, fasta, json_items, workbook
from lmexp.data.readers.table import Column, pick_column
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec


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

    if spec.delimiter in ("auto", "space") and dictionaries.is_pronouncing_dictionary(lines):
        if spec.column is None:
            raise LmexpError(
                f"{path} looks like a pronouncing dictionary: each line has a word and then its "
                "sounds. Read the words with data.delimiter=space data.column=0, or whole lines "
                "with data.delimiter=none."
            )
        return pick_column(dictionaries.pronouncing_rows(lines, skipped), path, spec)

    if spec.delimiter == "auto":
        if dictionaries.is_spelling_dictionary(every_line, files.suffix(path)):
            return pick_column(dictionaries.spelling_rows(every_line, skipped), path, spec)
        delimiter = delimited.detect_delimiter(lines)
    else:
        delimiter = delimited.DELIMITERS[spec.delimiter]

    if delimiter == " ":
        return pick_column(delimited.spaced_rows(lines, skipped), path, spec)
    if delimiter or _is_surely_table(path, spec):
        return pick_column(delimited.csv_rows(lines, delimiter or ",", path, skipped), path, spec)
    return _whole_lines(lines, skipped)


def _whole_lines(lines: list[str], skipped: int) -> Column:
    return Column.unweighted(lines, range(skipped + 1, skipped + len(lines) + 1))
