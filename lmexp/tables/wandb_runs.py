"""wandb's runs as a sheet, in which the config is the settings and the summary the scores."""

import json
import os
from pathlib import Path
from typing import Any

from lmexp.errors import LmexpError
from lmexp.settings.values import Flat, Value, flatten
from lmexp.tables import cells
from lmexp.tables.sheet import Role, Sheet, check_size
from lmexp.tracking.folder import RunFolder
from lmexp.tracking.logged import ANALYSIS_PREFIX, LoggedRun, RunSource
from lmexp.tracking.project import SCHEME, Project

# These are named as in wandb's own table of runs.
OWN_COLUMNS = {"ID": Role.LABEL, "Name": Role.LABEL, "State": Role.STATE, "Project": Role.DATA}
# With define_metric(summary="min"), the summary has {"min": 2.1} in place of the number.
AGGREGATES = ("min", "max", "best", "mean", "last")


def source_of(table: object) -> RunSource | None:
    """Return the folder or the project that `table` names, or None if it is something else."""
    if isinstance(table, str) and table.startswith(SCHEME):
        return Project(table)
    if isinstance(table, str | os.PathLike) and table and Path(table).expanduser().is_dir():
        return RunFolder(Path(table))
    return None


def runs_in(source: RunSource, name: str) -> list[LoggedRun]:
    runs = [run for run in source.runs() if not run.id.startswith(ANALYSIS_PREFIX)]
    if not runs:
        raise LmexpError(f"{name} has no runs yet.")
    return runs


def sheet_of(runs: list[LoggedRun], name: str, metric: str | None) -> Sheet:
    """Make a row of each run. Where the config and the summary share a name, one gets a prefix."""
    configs = _columns(name, [_flat(run.config) for run in runs])
    summaries = _columns(name, [_flat(run.summary) for run in runs])
    if metric and metric not in summaries:
        aggregates = [f"{metric}.{how}" for how in AGGREGATES if f"{metric}.{how}" in summaries]
        if len(aggregates) == 1:
            summaries[metric] = summaries.pop(aggregates[0])

    columns: dict[str, list[Value]] = {
        "ID": [run.id for run in runs],
        "Name": [run.name or None for run in runs],
        "State": [run.state for run in runs],
        "Project": [run.project or None for run in runs],
    }
    declared = dict(OWN_COLUMNS)
    for key, values in configs.items():
        is_taken = key in columns or (key == metric and key in summaries)
        column = f"config.{key}" if is_taken else key
        columns[column] = values
        declared[column] = Role.SETTING
    for key, values in summaries.items():
        column = f"summary.{key}" if key in columns else key
        columns[column] = values
        declared[column] = Role.LABEL if key in ("_runtime", "_timestamp") else Role.SCORE
    return Sheet(name, columns, declared)


def _flat(nested: dict[str, Any]) -> Flat:
    """Flatten a config or a summary, without wandb's own entries, images and tables."""
    entries = {
        key: value
        for key, value in nested.items()
        if not key.startswith("_wandb") and not (isinstance(value, dict) and "_type" in value)
    }
    return {key: _cell(value) for key, value in flatten(entries).items()}


def _cell(value: object) -> Value:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return cells.parse(str(value))  # wandb writes NaN as a text, and 64 and 64.0 are one setting


def _columns(name: str, rows: list[Flat]) -> dict[str, list[Value]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    check_size(name, len(rows), len(keys))
    return {key: [row.get(key) for row in rows] for key in keys}
