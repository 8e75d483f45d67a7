"""The store's sweeps and runs, as rows and listings."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from lmexp.errors import unknown
from lmexp.reporting.command_lines import of_run, of_sweep
from lmexp.settings.defaults import GROUPS
from lmexp.settings.values import Flat, flatten
from lmexp.store import Run, Store, Sweep, removal
from lmexp.store.records import METRICS
from lmexp.studies import Study
from lmexp.studies.answers import deciding
from lmexp.studies.table import matching
from lmexp.wording import label, literal, number

NOTABLE = 0.001  # nats


def remark(run: Run) -> str:
    if run.overfit >= NOTABLE:
        return f"{run.overfit:.3f} worse than its best, at step {run.metrics.best_step:,}"
    if run.metrics.kept_step:
        return f"weights of step {run.metrics.kept_step:,}"
    return (run.note or "").partition("\n")[0]


def varied(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """What sets the runs apart, and each one's values of that. Two versions of a file, or of the
    words under one path, are never taken for one."""
    rows = [run.settings | {"source": run.provenance.source, "data_id": run.data} for run in runs]

    def differs(key: str, within: Callable[[str], bool]) -> bool:
        seen: dict[object, object] = {}
        groups = (tuple(v for k, v in row.items() if within(k)) for row in rows)
        pairs = zip(groups, rows, strict=True)
        return any(seen.setdefault(g, row[key]) != row[key] for g, row in pairs if key in row)

    named = dict.fromkeys(key for run in runs for key in run.settings)
    keys = [key for key in named if len({row[key] for row in rows if key in row}) > 1]
    keys += ["source"] * differs("source", within=lambda key: key in GROUPS)
    keys += ["data_id"] * differs("data_id", within=lambda key: key.startswith("data."))
    return keys, [[literal(row.get(key, "-")) for key in keys] for row in rows]


def runs_table(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """A header and rows, with the settings that differ."""
    keys, values = varied(runs)
    rows = []
    for run, own in zip(runs, values, strict=True):
        form, metrics = ".4f" if run.trained else ".4g", run.metrics
        place = run.engine if run.device == "cpu" else f"{run.engine}, {run.device}"
        scores = number(metrics.train_nll, form), number(metrics.val_nll, form)
        rest = f"{metrics.suggested_lr or ''}", f"{run.seconds:.1f}", remark(run)
        rows.append([run.id, run.status, *own, place, f"{run.n_params:,}", *scores, *rest])
    figures = ["parameters", "train NLL", "val NLL", "suggested lr", "seconds"]
    return ["id", "status", *keys, "ran on", *figures, "note"], rows


def runs_frame(runs: Sequence[Run]) -> Any:
    import pandas as pd  # which is slow

    frame = pd.DataFrame(map(Run.row, runs), columns=None if runs else ["id", "status", *METRICS])
    return frame.astype(dict.fromkeys(METRICS, float))


def history_frame(store: Store, runs: Sequence[Run]) -> Any:
    import pandas as pd  # which is slow

    rows = [{"id": run.id} | row for run in runs for row in store.history(run)]
    frame = pd.DataFrame(rows, columns=None if rows else ["id", "step"])
    return frame.astype(dict.fromkeys(frame.columns[2:], float))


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
        "command": of_sweep(sweep),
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
        "command": of_run(store, run),
    }


def facts(store: Store, run: Run) -> dict[str, str]:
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
        "Command": of_run(store, run),
    }
    return {name: fact for name, fact in found.items() if fact}
