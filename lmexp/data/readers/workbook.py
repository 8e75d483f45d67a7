"""Excel workbooks."""

import warnings
from io import BytesIO
from pathlib import Path
from typing import Any

from lmexp.data import files
from lmexp.data.readers.table import HEADER_WITHIN, Row
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec


def workbook_rows(path: Path, spec: DataSpec) -> list[Row]:
    """Return the rows of one sheet, all equally wide, with every cell as text."""
    import openpyxl

    content = files.read_bytes(path)
    files.open_archive(path, content)  # which checks its size when unpacked
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which play no part
            book = openpyxl.load_workbook(BytesIO(content), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
            table = list(_choose_sheet(book, spec).iter_rows(values_only=True))
    except Exception as error:  # whichever of its parsers objected
        raise LmexpError(f"Cannot read {path}: {error}. Save it again as xlsx or CSV.") from error

    width = max(map(len, table), default=0)
    rows = []
    for number, values in enumerate(table, 1):
        padding = [""] * (width - len(values))
        rows.append(Row(number, [*map(_as_text, values), *padding]))
    return rows[spec.skip_rows :]


def _choose_sheet(book: Any, spec: DataSpec) -> Any:
    """Return the sheet that was open when it was saved, unless only another has the column."""
    if isinstance(spec.column, str):
        for sheet in (book.active, *book.worksheets):
            if _has_column(sheet, spec.column):
                return sheet
    return book.active


def _has_column(sheet: Any, name: str) -> bool:
    top_rows = sheet.iter_rows(max_row=HEADER_WITHIN, values_only=True)
    names = {_as_text(value).strip().casefold() for values in top_rows for value in values}
    return name.strip().casefold() in names


def _as_text(value: object) -> str:
    return "" if value is None else str(value)
