"""The store's sweeps and runs, as rows and listings."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any, NamedTuple

from lmexp.errors import unknown
from lmexp.reporting import command_lines
from lmexp.reporting.scripts import SCORE_STYLE
from lmexp.settings.defaults import GROUPS
from lmexp.settings.values import Flat, flatten
from lmexp.store import Run, Store, Sweep, removal, snapshots
from lmexp.store.records import METRICS
from lmexp.studies import Study
from lmexp.studies.answers import deciding
from lmexp.tables.conditions import matching
from lmexp.wording import counted, label, literal, number, some_of

MODEL_FIGURES = ("ran on", "parameters", "train NLL", "val NLL", "suggested lr")
NOTABLE_RISE = 0.001  # nats above a run's best, which is the least that its note can show


class Listing(NamedTuple):
    """A table of text, for the terminal or the page."""

    header: list[str]
    rows: list[list[str]]


def runs_table(runs: Sequence[Run]) -> Listing:
    """List the runs, with a column for each setting in which they differ."""
    keys = distinguishing_keys(runs)
    has_scripts = any(run.script for run in runs)
    has_models = not has_scripts or not all(run.script for run in runs)
    figures = list(MODEL_FIGURES) if has_models else []
    if has_scripts:
        figures.append(score_name(runs))
    rows = []
    for run in runs:
        cells = [run.id, run.status, *values_of(run, keys)]
        if has_models:
            cells += [""] * len(MODEL_FIGURES) if run.script else _figures_of_model(run)
        if has_scripts:
            cells.append(number(run.metrics.score, SCORE_STYLE))
        rows.append([*cells, f"{run.seconds:.1f}", _note(run)])
    return Listing(["id", "status", *keys, *figures, "seconds", "note"], rows)


def score_name(runs: Sequence[Run]) -> str:
    """Name the column of the scripts' scores."""
    return " or ".join(dict.fromkeys(run.script.metric for run in runs if run.script))


def _figures_of_model(run: Run) -> list[str]:
    ran_on = run.engine if run.device == "cpu" else f"{run.engine}, {run.device}"
    style = ".4f" if run.trained else ".4g"  # the loss of a run that diverged may be huge
    return [
        ran_on,
        f"{run.n_params:,}",
        number(run.metrics.train_nll, style),
        number(run.metrics.val_nll, style),
        str(run.metrics.suggested_lr or ""),
    ]


def _note(run: Run) -> str:
    """Return the one thing about a run that its figures do not show."""
    if run.rise >= NOTABLE_RISE:
        return f"{run.rise:.3f} worse than its best, at step {run.metrics.best_step:,}"
    if run.metrics.kept_step:
        return f"weights of step {run.metrics.kept_step:,}"
    first_line, _, _ = (run.note or "").partition("\n")
    return first_line


def distinguishing_keys(runs: Sequence[Run]) -> list[str]:
    """Return the keys that set the runs apart.

    Two versions of a file, or of the words at one path, must never be taken for one. So `source`
    and `data_id` are among the keys when the settings do not explain why they differ.
    """
    values_by_key = defaultdict(set)
    for run in runs:
        for key, value in run.settings.items():
            values_by_key[key].add(value)
    keys = [key for key, values in values_by_key.items() if len(values) > 1]
    if _differs_within_a_group(runs, "source", group_of=_part_names):
        keys.append("source")
    if _differs_within_a_group(runs, "data_id", group_of=_data_settings):
        keys.append("data_id")
    return keys


def values_of(run: Run, keys: list[str]) -> list[str]:
    """Show the run's value of each of the `distinguishing_keys`, or "-" where it has none."""
    values = _settings_and_versions(run)
    return [literal(values.get(key, "-")) for key in keys]


def _settings_and_versions(run: Run) -> Flat:
    return run.settings | {"source": run.provenance.source, "data_id": run.data}


def _differs_within_a_group(runs: Sequence[Run], key: str, group_of: Callable[[Run], Flat]) -> bool:
    values_by_group = defaultdict(set)
    for run in runs:
        group = frozenset(group_of(run).items())
        values_by_group[group].add(_settings_and_versions(run)[key])
    return any(len(values) > 1 for values in values_by_group.values())


def _part_names(run: Run) -> Flat:
    """Return the settings that name a model, an optimizer or another part."""
    return {key: value for key, value in run.settings.items() if key in GROUPS}


def _data_settings(run: Run) -> Flat:
    return {key: value for key, value in run.settings.items() if key.startswith("data.")}


def select(runs: list[Run], conditions: list[str], order: str | None) -> list[Run]:
    """Return the runs that meet the conditions, sorted by KEY or, largest first, by -KEY."""
    rows = [run.row() for run in runs]
    selected = matching(rows, conditions)
    order = order or ""
    key = order.removeprefix("-")
    if key:
        columns = {column for row in rows for column in row}
        if rows and key not in columns:
            raise unknown("column", key, columns)
        selected = _sorted_by(selected, key, descending=order.startswith("-"))
    runs_by_id: dict[object, Run] = {run.id: run for run in runs}
    return [runs_by_id[row["id"]] for row in selected]


def _sorted_by(rows: list[Flat], key: str, descending: bool) -> list[Flat]:
    """Sort the rows. Those that lack the key come last in either direction."""

    def numbers_then_text(row: Flat) -> tuple[bool, Any]:
        return isinstance(row[key], str), row[key]  # a column such as lr may hold both

    with_key = [row for row in rows if row.get(key) is not None]
    without_key = [row for row in rows if row.get(key) is None]
    return sorted(with_key, key=numbers_then_text, reverse=descending) + without_key


def runs_frame(runs: Sequence[Run]) -> Any:
    """Return a DataFrame with a row for each run."""
    import pandas as pd  # which is slow

    if runs:
        frame = pd.DataFrame([run.row() for run in runs])
    else:
        frame = pd.DataFrame([], columns=["id", "status", *METRICS])
    # A metric that no run has would otherwise be a column of objects.
    figures = frame.columns.intersection([*METRICS, "score"])
    return frame.astype(dict.fromkeys(figures, float))


def history_frame(store: Store, runs: Sequence[Run]) -> Any:
    """Return a DataFrame with a row for each step that a run has logged."""
    import pandas as pd  # which is slow

    rows = [{"id": run.id} | row for run in runs for row in store.history(run)]
    if not rows:
        return pd.DataFrame([], columns=["id", "step"])
    frame = pd.DataFrame(rows)
    figures = frame.columns.drop(["id", "step"])
    return frame.astype(dict.fromkeys(figures, float))


def sweep_row(store: Store, sweep: Sweep) -> Flat:
    """Return the row that `lmexp sweeps` and `load_sweeps` give for a sweep."""
    study = Study.of(store, sweep)
    started = datetime.fromtimestamp(sweep.started).astimezone()
    data_names = dict.fromkeys(_data_name(run) for run in study.every_run if not run.script)
    row: Flat = {
        "id": sweep.id,
        "name": sweep.name,
        "date": started.isoformat(timespec="seconds"),
        "data": ", ".join(map(_last_part, data_names)),
        "runs": len(sweep.runs),
        "best_val_nll": _best_loss(study),
        "bytes": removal.size(store, [run.id for run in study.every_run]),
        "command": command_lines.of_sweep(sweep),
    }
    if sweep.script:
        row["metric"] = sweep.script.metric  # whose best score is in best_val_nll
    return row


def _data_name(run: Run) -> str:
    return str(run.settings["data.path"] or run.settings["data.url"] or "bundled")


def _last_part(path: str) -> str:
    """Return the file's name. A store may come from another system, so either slash counts."""
    return re.split(r"[/\\]", path)[-1]


def _best_loss(study: Study) -> float | None:
    if len(study.by_data()) != 1:
        return None  # losses on different words cannot be compared
    decisive = deciding(study)
    return decisive.best().score if decisive.trained else None


def details(store: Store, run: Run) -> dict[str, object]:
    """Return all that is known of a run, for `lmexp show --format json`."""
    results = {key: value for key, value in run.row().items() if key not in run.settings}
    return {
        **results,
        "settings": run.settings,
        "provenance": asdict(run.provenance) | {"engine": run.engine, "device": run.device},
        "sweeps": _sweeps_with(store, run),
        "command": command_lines.of_run(store, run),
    }


def facts(store: Store, run: Run) -> dict[str, str]:
    """Return the same for a reader, as text under headings. Empty headings are left out."""
    date = f" on {run.date[:10]}" if run.date else ""
    model_settings = {key: value for key, value in run.settings.items() if "." not in key}
    data_settings = {key: value for key, value in _data_settings(run).items() if value is not None}
    provenance = asdict(run.provenance)
    versions = provenance.pop("versions")
    texts = {
        "Run": f"{run.id}, {run.status}{date}",
        "Note": run.note or "",
        "Scores": label(_scores(run)),
        "Cost": f"{run.n_params:,} parameters, {run.seconds:.1f} s on {run.engine}, {run.device}",
        "Sweeps": ", ".join(_sweeps_with(store, run)),
        "Settings": label(model_settings),
        "Data": label(data_settings),
        "Made with": label(versions | flatten(provenance)),
        "Command": command_lines.of_run(store, run),
    }
    if run.script:
        texts |= _facts_of_script(store, run, run.script.metric)
    return {heading: text for heading, text in texts.items() if text}


def _facts_of_script(store: Store, run: Run, metric: str) -> dict[str, str]:
    snapshot = snapshots.of_run(store, run)
    data = [_last_part(path) if path.startswith("/") else path for path in snapshot.data]
    listing = store.shown / f"snapshots/{snapshot.id}.json"
    return {
        "Scores": f"{metric}={run.score:g}" if run.trained else "",
        "Cost": f"{run.seconds:.1f} s",
        "Data": some_of(data) if data else "",
        "Source": f"{counted(len(snapshot.sources), 'file')}, listed in {listing}",
        "Output": str(store.shown / "results" / run.id),
    }


def _scores(run: Run) -> dict[str, float]:
    metrics = asdict(run.metrics)
    del metrics["late_gain"]  # it only guides a tuning
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    return {name: round(value, 4) for name, value in numbers.items()}


def _sweeps_with(store: Store, run: Run) -> list[str]:
    return [sweep.id for sweep in store.sweeps() if run.id in sweep.runs]
