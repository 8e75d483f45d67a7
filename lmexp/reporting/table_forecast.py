"""A forecast from another project's runs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from lmexp.errors import LmexpError
from lmexp.reporting import forecast as wording
from lmexp.reporting.forecast import Forecast
from lmexp.studies import trends
from lmexp.studies.trends import Extrapolation
from lmexp.tables import Table, doubts, notes


def forecast(table: Table, at: Mapping[str, float]) -> Forecast:
    remarks = [*notes.on_the_rows(table), *notes.on_the_columns(table)]
    if every_doubt := doubts.of_forecast(table):
        summary = f"No forecast: {'. Also, '.join(every_doubt)}."
        return Forecast(None, None, None, None, summary, remarks)
    answer = wording.forecast(trends.of_table(table, at))
    remarks += [*notes.on_numbers_that_move(table), *notes.on_the_metric(table)]
    return replace(answer, notes=answer.notes + remarks)


def foreseeable(table: Table, times: int) -> list[Extrapolation]:
    """Extrapolate each size that has a forecast at `times` its largest value."""
    if doubts.of_forecast(table):
        return []
    extrapolations = []
    for size in table.sizes:
        largest = max(float(option.values[size] or 0) for option in table.options)
        with suppress(LmexpError):  # there are too many sizes, or each has failed on some seed
            extrapolations.append(trends.of_table(table, {size: times * largest}))
    return [extrapolation for extrapolation in extrapolations if not extrapolation.obstacle]
