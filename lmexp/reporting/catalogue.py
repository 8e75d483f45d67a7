"""Finding things again: the store's sweeps, a selection of its runs, and one run in full."""

import re
from dataclasses import asdict
from datetime import datetime

from lmexp.reporting import commands
from lmexp.settings.spec import Flat, flatten
from lmexp.store import removal
from lmexp.store.folder import Store
from lmexp.store.records import Run, Sweep
from lmexp.studies.study import Study, deciding
from lmexp.studies.table import matching
from lmexp.terminal import label, unknown


def sweep_row(store: Store, sweep: Sweep) -> Flat:
    study = Study.of(store, sweep)
    runs = study.every_run
    sources = {r.settings["data.path"] or r.settings["data.url"] or "bundled": 0 for r in runs}
    scores = [run.val_nll for run in deciding(study).trained] if len(study.by_data()) == 1 else []
    return {
        "id": sweep.id,
        "name": sweep.name,
        "date": datetime.fromtimestamp(sweep.started).astimezone().isoformat(timespec="seconds"),
        "data": ", ".join(re.split(r"[/\\]", str(source))[-1] for source in sources),
        "runs": len(sweep.runs),
        "best_val_nll": min(scores, default=None),
        "bytes": removal.size(store, [run.id for run in runs]),
        "command": commands.of_sweep(sweep),
    }


def select(runs: list[Run], conditions: list[str], order: str | None) -> list[Run]:
    """A run that lacks the key sorts last."""
    rows = matching([run.row() for run in runs], conditions)
    if key := (order or "").removeprefix("-"):
        if runs and key not in (known := {name for run in runs for name in run.row()}):
            raise unknown("column", key, known)
        having = [row for row in rows if row.get(key) is not None]
        having.sort(key=lambda row: (isinstance(row[key], str), row[key]), reverse=key != order)
        rows = having + [row for row in rows if row.get(key) is None]
    named: dict[object, Run] = {run.id: run for run in runs}
    return [named[row["id"]] for row in rows]


def details(store: Store, run: Run) -> dict[str, object]:
    return {
        **{key: value for key, value in run.row().items() if key not in run.settings},
        "settings": run.settings,
        "provenance": asdict(run.provenance) | {"engine": run.engine, "device": run.device},
        "sweeps": [sweep.id for sweep in store.sweeps() if run.id in sweep.runs],
        "command": commands.of_run(store, run),
    }


def facts(store: Store, run: Run) -> dict[str, str]:
    """The details, for reading."""
    scores = {k: round(v, 4) for k, v in asdict(run.metrics).items() if isinstance(v, int | float)}
    scores.pop("late_gain", None)
    origin = asdict(run.provenance)
    found = {
        "Run": f"{run.id}, {run.status}" + (f" on {run.date[:10]}" if run.date else ""),
        "Note": run.note or "",
        "Scores": label(scores),
        "Cost": f"{run.n_params:,} parameters, {run.seconds:.1f} s on {run.engine}, {run.device}",
        "Sweeps": ", ".join(sweep.id for sweep in store.sweeps() if run.id in sweep.runs),
        "Settings": label({k: v for k, v in run.settings.items() if "." not in k}),
        "Data": label(
            {k: v for k, v in run.settings.items() if k.startswith("data.") and v is not None}
        ),
        "Made with": label(origin.pop("versions") | flatten(origin)),
        "Command": commands.of_run(store, run),
    }
    return {name: fact for name, fact in found.items() if fact}
