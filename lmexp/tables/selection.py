"""The rows that a question is about, read from its source, with the role of each column."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from lmexp.errors import LmexpError, unknown
from lmexp.tables import files, wandb_runs
from lmexp.tables.question import Question
from lmexp.tables.roles import Roles, roles_of
from lmexp.tables.sheet import Role, Sheet
from lmexp.tables.strays import refuse_a_curve, refuse_units, stray_rows
from lmexp.tracking.logged import LoggedRun, RunSource

LINES_OF_A_TITLE = 10


@dataclass(frozen=True)
class Selection:
    sheet: Sheet  # the rows that meet --where, without copies and totals
    roles: Roles
    strays: Counter[str]  # how many copies and totals met --where
    wandb: RunSource | None  # None for a file or a DataFrame
    logged: list[LoggedRun]  # wandb's run for each row
    screened: Sheet  # the rows that --where leaves out only for their state, scores or length


def select(question: Question) -> Selection:
    wandb = wandb_runs.source_of(question.source)
    logged = []
    if wandb:
        name = os.fspath(question.source)
        logged = wandb_runs.runs_in(wandb, name)
        sheet = wandb_runs.sheet_of(logged, name, question.metric)
    else:
        sheet = _read(question.source)
    sheet = sheet.spelt_as(question.columns)

    metric = question.metric if question.metric in sheet.columns else None
    if metric and not wandb:
        refuse_units(sheet, metric)
    strays = {} if wandb else stray_rows(sheet, metric)
    # Roles are judged on all the runs, which show more than those that --where keeps.
    runs = sheet.take([row for row in range(len(sheet)) if row not in strays])
    roles = roles_of(runs, metric)
    if not wandb:
        refuse_a_curve(runs, roles)
    for column in question.columns:
        if column not in sheet.columns:
            raise _no_such_column(sheet, column)

    rows = sheet.meeting(question.where)
    kept = [row for row in rows if row not in strays]
    if not kept:
        raise LmexpError(f"No row is left of {sheet.name}. Check --where.")
    results = roles.columns(Role.STATE, Role.SCORE, Role.LENGTH)
    on_settings = [condition for condition in question.where if condition.column not in results]
    screened = set(sheet.meeting(on_settings)).difference(rows, strays)
    return Selection(
        sheet=sheet.take(kept),
        roles=roles,
        strays=Counter(strays[row] for row in rows if row in strays),
        wandb=wandb,
        logged=[logged[row] for row in kept] if wandb else [],
        screened=sheet.take(sorted(screened)),
    )


def _no_such_column(sheet: Sheet, column: str) -> LmexpError:
    if any(column in cells[:LINES_OF_A_TITLE] for cells in sheet.columns.values()):
        return LmexpError(
            f"{sheet.name} has {column} in a row below its first line. Remove the lines above the "
            "header."
        )
    return unknown("column", column, sheet.columns)


def _read(source: object) -> Sheet:
    if isinstance(source, str | os.PathLike):
        return files.from_file(Path(source))
    import pandas as pd

    if not isinstance(source, pd.DataFrame):
        raise LmexpError(
            f"A table is a path, wandb://ENTITY/PROJECT or a DataFrame, and this is a "
            f"{type(source).__name__}."
        )
    return files.from_frame(source)
