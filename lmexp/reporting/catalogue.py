"""Finding things again: the store's sweeps, a selection of its runs, and one run in full."""

import operator
import re
from dataclasses import asdict
from datetime import datetime

from lmexp.reporting import commands
from lmexp.settings.spec import Flat, flatten
from lmexp.store import removal
from lmexp.store.folder import Store
from lmexp.store.records import Run, Sweep
from lmexp.studies.study import Study, deciding
from lmexp.terminal import LmexpError, label, literal, unknown

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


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
    """A run that lacks the key meets no condition, and sorts last."""
    rows = {run.id: run.row() for run in runs}
    known = {key for row in rows.values() for key in row}

    def checked(key: str) -> str:
        if runs and key not in known:
            raise unknown("column", key, known)
        return key

    for condition in conditions:
        if not (match := re.fullmatch(r"(.+?)(<=|>=|!=|=|<|>)(.*)", condition, re.DOTALL)):
            raise LmexpError(f"'{condition}' is no condition. Write one like 'val_nll<2.2'.")
        key = checked(match[1].strip())
        sign, wanted = match[2], match[3].strip()
        runs = [r for r in runs if key in rows[r.id] and _meets(rows[r.id][key], sign, wanted)]
    if order is None:
        return runs
    key = checked(order.removeprefix("-"))
    having = [run for run in runs if rows[run.id].get(key) is not None]
    having.sort(key=lambda r: (isinstance(v := rows[r.id][key], str), v), reverse=order[0] == "-")
    return having + [run for run in runs if rows[run.id].get(key) is None]


def _meets(value: object, sign: str, text: str) -> bool:
    number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text)
    ours, theirs = (
        (value, float(text)) if number and type(value) in (int, float) else (literal(value), text)
    )
    if sign in _ORDERS:
        comparable = isinstance(value, str) != bool(number) and value is not None
        return comparable and _ORDERS[sign](ours, theirs)  # type: ignore[arg-type]
    return (ours == theirs) == (sign == "=")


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
