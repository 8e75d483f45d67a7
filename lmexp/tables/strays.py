"""The rows that are no runs of their own: copies, totals, and the steps of one run's curve."""

import math
from itertools import pairwise

from lmexp.direction import word_set
from lmexp.errors import LmexpError
from lmexp.settings.values import Value
from lmexp.tables.cells import is_number
from lmexp.tables.roles import Roles, is_rate, is_seed
from lmexp.tables.sheet import Role, Sheet

TOTALS = ("total", "totals", "grand total")
MEANS = word_set("mean average avg")
STATISTICS = MEANS | word_set("total sum median std sd stdev sem min max")
ROUNDING = 1e-3  # by which a total may differ from the sum of the scores, as a share of it
FEWEST_SUMMED = 3
FEWEST_STEPS = 3

COPY = "repeating another row"
SUMMARY = "summing up other rows"


def stray_rows(sheet: Sheet, metric: str | None) -> dict[int, str]:
    """Return the reason for leaving out each copy and each row of totals, by its number."""
    strays = {}
    seen = set()
    # A DataFrame's index, saved as an unnamed column, differs even between copies.
    named = [column for column in sheet.columns if not column.startswith("Unnamed: ")]
    for row, cells in enumerate(sheet.rows(named)):
        if cells in seen:
            strays[row] = COPY
        seen.add(cells)

    for column in filter(is_seed, sheet.columns):
        for row, seed in enumerate(sheet.columns[column]):
            if isinstance(seed, str) and seed.lower() in STATISTICS:
                strays[row] = SUMMARY
    if _ends_with_totals(sheet, metric):
        strays[len(sheet) - 1] = SUMMARY
    return strays


def _ends_with_totals(sheet: Sheet, metric: str | None) -> bool:
    """`sum` and `mean` may also be a pooling, so the scores must bear those out."""
    captions = [_caption(cells) for cells in sheet.columns.values()]
    if captions[0] in TOTALS:
        return True
    if not metric:
        return False
    *cells_above, last = sheet.columns[metric]
    above = [cell for cell in cells_above if is_number(cell) and math.isfinite(cell)]
    if not is_number(last) or len(above) < FEWEST_SUMMED or min(above) == max(above):
        return False
    if min(above) > 0 and math.isclose(last, sum(above), rel_tol=ROUNDING):
        return True
    is_the_mean = math.isclose(last, sum(above) / len(above), rel_tol=ROUNDING)
    return is_the_mean and not MEANS.isdisjoint(captions)


def _caption(cells: list[Value]) -> str:
    """Return the last cell in lower case, if it is a text that no cell above it has."""
    last = cells[-1]
    if isinstance(last, str) and cells.count(last) == 1:
        return last.lower().rstrip(":")
    return ""


def refuse_units(sheet: Sheet, metric: str) -> None:
    """Refuse a first row that has no number, and has a unit above the scores and no setting."""
    first_cells = {column: cells[0] for column, cells in sheet.columns.items()}
    unit = first_cells.pop(metric)
    if not isinstance(unit, str) or any(map(is_number, first_cells.values())):
        return
    is_blank = all(cell is None for cell in first_cells.values())
    above_numbers = [column for column in first_cells if any(map(is_number, sheet.columns[column]))]
    has_more_units = any(first_cells[column] is not None for column in above_numbers)
    if is_blank or has_more_units:
        raise LmexpError(
            f"{sheet.name} has '{unit}' for {metric} in its first row, and no number there. "
            "Remove that row if it is a row of units, or else fill in its settings."
        )


def refuse_a_curve(sheet: Sheet, roles: Roles) -> None:
    """Refuse a table in which a step rises from row to row, and nothing tells two runs apart."""
    for column in roles.columns(Role.SETTING, Role.DATA, Role.SEED, Role.NAME, Role.LABEL):
        values = set(sheet.columns[column]) - {None}
        changes_in_a_run = is_rate(column) or column.startswith("lr-") or column in roles.times
        if len(values) > 1 and not changes_in_a_run:
            return
    for column in roles.columns(Role.LENGTH):
        steps = [step for step in sheet.columns[column] if is_number(step)]
        rises = all(before <= after for before, after in pairwise(steps))
        if rises and len(set(steps)) >= FEWEST_STEPS:
            raise LmexpError(
                f"{sheet.name} is one run's curve, with a row for each {column}, as TensorBoard "
                "and Lightning write it. Give a table with a row for each run."
            )
