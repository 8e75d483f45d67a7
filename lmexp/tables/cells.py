"""The text of a table's cells, as values."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import TypeGuard

from lmexp.settings.values import Value

LARGEST_EXACT = 2**53  # beyond this, a float such as 3e20 is not written out as a whole number

_LEADING_ZERO = re.compile(r"0\d")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?")
_THOUSANDS_BY_SPACE = re.compile(r"[-+]?[1-9]\d{0,2}([\s']\d{3})+([.,]\d+)?")
_THOUSANDS_BY_POINT = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_THOUSANDS_BY_COMMA = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_ONE_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(value: object) -> TypeGuard[float]:
    """Say whether the value is an int or a float. True and False are not."""
    return type(value) in (int, float)


def parse(text: str) -> Value:
    """Return the number that the text spells, None if it is empty or NaN, and else the text."""
    try:
        number = float(text)
    except ValueError:
        return text or None
    if "_" in text or _LEADING_ZERO.match(text):
        return text  # Python reads 1_0 and 007 as numbers, but they are names
    if math.isnan(number):
        return None
    if not number.is_integer():
        return number
    if text.isdecimal():
        return int(text)  # a long seed keeps all its digits
    return int(number) if abs(number) < LARGEST_EXACT else number


def has_decimal_commas(cells: Iterable[str]) -> bool:
    return any(map(_DECIMAL_COMMA.fullmatch, cells))


def parse_column(cells: Sequence[str], decimal_comma: bool = False) -> list[Value]:
    """Parse the cells of one column. With a decimal comma, 1.000 is a thousand."""
    parse_all = _with_decimal_comma if decimal_comma else _with_decimal_point
    values = parse_all(set(cells))
    texts = [value for value in values.values() if isinstance(value, str)]
    if _are_spaced_thousands(texts):
        return parse_column([re.sub(r"[\s']", "", cell) for cell in cells], decimal_comma)
    return [values[cell] for cell in cells]


def _are_spaced_thousands(texts: list[str]) -> bool:
    """128 256 may be a list of two widths, but no list is written 1 000 or with a hard space."""
    if not all(map(_THOUSANDS_BY_SPACE.fullmatch, texts)):
        return False
    return any(" 0" in text or " " not in text for text in texts)


def _with_decimal_comma(cells: set[str]) -> dict[str, Value]:
    points_group = all(_THOUSANDS_BY_POINT.fullmatch(cell) for cell in cells if "." in cell)
    values = {}
    for cell in cells:
        digits = cell.replace(".", "") if points_group else cell
        value = parse(digits.replace(",", "."))
        values[cell] = cell if isinstance(value, str) else value
    return values


def _with_decimal_point(cells: set[str]) -> dict[str, Value]:
    with_commas = [cell for cell in cells if "," in cell]
    all_grouped = all(map(_THOUSANDS_BY_COMMA.fullmatch, with_commas))
    # 128,256 may be a list of two widths, but no list is written 1,000 or 1,024.
    commas_group = all_grouped and any(",0" in cell for cell in with_commas)
    if commas_group:
        return {cell: parse(cell.replace(",", "")) for cell in cells}
    return {cell: parse(cell) for cell in cells}


def taken_for_thousands(cells: Sequence[str], values: Sequence[Value]) -> str | None:
    """Return a cell such as 2,045 that was read as thousands, though it may have three decimals."""
    if any(cell.count(".") + cell.count(",") > 1 for cell in cells):
        return None
    for cell, value in zip(cells, values, strict=True):
        if is_number(value) and abs(value) >= 1000 and _ONE_MARK.fullmatch(cell):
            return cell
    return None


def unclear_thousand(cells: Sequence[str]) -> str | None:
    """Return a cell such as 1.000 if it stands among whole numbers, and so may be a thousand."""
    with_points = [cell for cell in cells if "." in cell]
    if not with_points or not all(map(_THOUSANDS_BY_POINT.fullmatch, with_points)):
        return None
    has_whole_number = any(cell.isdecimal() for cell in cells)
    has_million = any(cell.count(".") > 1 for cell in with_points)
    return with_points[0] if has_whole_number or has_million else None
