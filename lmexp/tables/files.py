"""A CSV file or a DataFrame, as a sheet."""

from __future__ import annotations

import ast
import csv
import re
import zipfile
from collections import Counter
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from lmexp.errors import LmexpError
from lmexp.tables import cells
from lmexp.tables.exports import declared_roles
from lmexp.tables.sheet import MOST_ROWS, Sheet, check_size
from lmexp.wording import counted

if TYPE_CHECKING:
    import pandas as pd

MOST_BYTES = 100_000_000
CHUNK_ROWS = 2000  # a file that is too large is refused as soon as a chunk passes the limit
DICTIONARIES = ("config", "summary")  # wandb's API writes each as a Python dictionary in one cell
WHAT_TO_GIVE = "Give --table a CSV or TSV file in UTF-8, or a folder of wandb's runs."

# A title, a sep=; line and an empty row all hold one cell at most, and a header holds more.
_ABOVE_THE_HEADER = re.compile(rb'(?:(?:"[^"\r\n]*"|[^,;\t\r\n]*)[,;\t]*[\r\n])*+')
_LINE = re.compile(rb"[^\r\n]*")

Rows = list[list[str]]


def from_file(path: Path) -> Sheet:
    content = _bytes_of(path).removeprefix(b"\xef\xbb\xbf")
    title = _ABOVE_THE_HEADER.match(content)
    assert title  # it also matches nothing
    content = content[title.end() :]
    first_line = _LINE.findall(content[:100_000])[0]
    if not re.search(rb"[,;\t]", first_line):
        raise LmexpError(
            f"{path} has no runs. It needs a header, and then a row for each run, with commas, "
            "tabs or semicolons between the cells."
        )
    header, *rows = _split(content, path)
    return _sheet(str(path), header, rows, semicolons=first_line.count(b";") >= len(header) - 1)


def from_frame(frame: pd.DataFrame) -> Sheet:
    """Read a DataFrame as its CSV file would be read, so that both give the same answer."""
    name = "The table"
    check_size(name, *frame.shape)
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    filled = frame.astype(object).where(frame.notna(), "")
    rows = [list(map(str, row)) for row in filled.itertuples(index=False, name=None)]
    return _sheet(name, list(map(str, frame.columns)), rows, semicolons=False)


def _bytes_of(path: Path) -> bytes:
    import fsspec

    decompressed = fsspec.compression.compr[fsspec.utils.infer_compression(path.name)]
    try:
        with path.expanduser().open("rb") as raw, decompressed(raw, mode="rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise LmexpError(f"Cannot read {path}: {reason}. {WHAT_TO_GIVE}") from error
    if len(content) > MOST_BYTES:
        raise LmexpError(
            f"{path} is larger than {MOST_BYTES // 10**6} MB, which is the limit. "
            "Keep only the runs and the columns that the question is about."
        )
    if b"\0" in content:
        raise LmexpError(f"{path} is a binary file, or is in UTF-16. {WHAT_TO_GIVE}")
    return content


def _split(content: bytes, path: Path) -> Rows:
    """Split the file into rows of text, of which the first is the header."""
    import pandas as pd

    rows: Rows = []
    try:
        for chunk in pd.read_csv(
            BytesIO(content),
            sep=None,
            engine="python",
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            chunksize=CHUNK_ROWS,
            nrows=MOST_ROWS + 2,
        ):
            rows += chunk.to_numpy().tolist()
            check_size(str(path), len(rows) - 1, chunk.shape[1])
    except UnicodeDecodeError as error:
        raise LmexpError(f"{path} is not in UTF-8. Save it again as CSV UTF-8.") from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise LmexpError(
            f"{path} is not a table from its header on: {error}. Mend that row, and remove any "
            "text above the header."
        ) from error
    rows = [row for row in rows if not _is_comment(row)]
    for number, row in enumerate(rows):
        if not isinstance(row[-1], str):  # pandas pads a short row with None
            count = sum(isinstance(cell, str) for cell in row)
            raise LmexpError(
                f"{path}, row {number} under the header: {counted(count, 'cell')} where the table "
                f"has {len(row)}. Mend or remove that row."
            )
    return rows


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("# ") and not row[-1]


def _sheet(name: str, header: list[str], rows: Rows, semicolons: bool) -> Sheet:
    # Files that were joined end to end repeat their header.
    rows = [row for row in rows if any(row) and row != header]
    if not rows:
        raise LmexpError(f"{name} has no runs. It needs a header, and then a row for each run.")
    header = [column.strip() for column in header]
    _check_header(name, header)

    texts: dict[str, list[str]] = {}
    for place, column in enumerate(header):
        column_cells = [row[place].strip() for row in rows]
        if column in DICTIONARIES and column_cells[0].startswith("{"):
            texts |= _opened(name, column, column_cells)
        else:
            texts[column or f"Unnamed: {place}"] = column_cells
    check_size(name, len(rows), len(texts))

    decimal_comma = semicolons and any(map(cells.has_decimal_commas, texts.values()))
    columns = {}
    unclear = {}
    grouped = {}
    for column, column_cells in texts.items():
        columns[column] = cells.parse_column(column_cells, decimal_comma)
        thousand = None if decimal_comma else cells.unclear_thousand(column_cells)
        if thousand:
            unclear[column] = thousand
        if cell := cells.taken_for_thousands(column_cells, columns[column]):
            grouped[column] = cell
    return Sheet(name, columns, declared_roles(list(columns)), unclear, grouped)


def _check_header(name: str, header: list[str]) -> None:
    if any(column.endswith("__MIN") for column in header):
        raise LmexpError(
            f"{name} is the export of a wandb chart, with a row for each step. Export the table "
            "of runs instead, which has a row for each run."
        )
    for column, count in Counter(header).items():
        if column and count > 1:
            raise LmexpError(f"{name} has two columns named '{column}'. Rename one.")


def _opened(name: str, column: str, dictionaries: list[str]) -> dict[str, list[str]]:
    """Give each key of these dictionaries a column, such as config.lr."""
    entries = []
    for number, text in enumerate(dictionaries, 1):
        try:
            entries.append(_flattened(ast.parse(text or "{}", mode="eval").body, column))
        except (SyntaxError, ValueError, RecursionError) as error:
            raise LmexpError(
                f"{name}, row {number} under the header: {column} is not a whole dictionary. "
                "Mend or remove that row."
            ) from error
    keys = dict.fromkeys(key for entry in entries for key in entry)
    check_size(name, len(entries), len(keys))
    return {key: [entry.get(key, "") for entry in entries] for key in keys}


def _flattened(node: ast.expr, path: str) -> dict[str, str]:
    """Read the dictionary from its syntax, since `literal_eval` refuses a value such as nan."""
    if not isinstance(node, ast.Dict):
        return {path: _text_of(node)}
    flat: dict[str, str] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key:
            flat |= _flattened(value, f"{path}.{_text_of(key)}")
    return flat


def _text_of(node: ast.expr) -> str:
    if not isinstance(node, ast.Constant):
        return ast.unparse(node)
    return "" if node.value is None else str(node.value)
