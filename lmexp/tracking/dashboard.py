"""A W&B workspace for the store's sweeps. It is built in the client's process."""

from contextlib import suppress
from typing import Any

import wandb_workspaces.reports.v2 as wr
import wandb_workspaces.workspaces as ws

from lmexp.store import Run, Store
from lmexp.store.formats import encode
from lmexp.tracking.ledger import Place
from lmexp.tracking.names import SERIES, is_diagnostic, metric, of_script

MAX_RUNS = 100  # in a panel. wandb shows ten unless it is told.
_ADDRESSES = "online/dashboards.json"
_SETTINGS_THAT_DECIDE_COLUMNS = ("task", "model", "n_layers", "activation")


def save(store: Store, place: Place, notes: str) -> str:
    """Update the workspace that this store made before, or create one, and return its address."""
    key = "/".join(place)
    addresses = store.read(_ADDRESSES) or {}
    workspace = ws.Workspace(entity=place.entity, project=place.project, name="lmexp")
    if key in addresses:
        with suppress(ValueError):  # It was deleted.
            workspace = ws.Workspace.from_url(addresses[key])
    workspace.sections = _sections(store, notes)
    workspace.settings.max_runs = MAX_RUNS
    url = workspace.save().url
    store.write(_ADDRESSES, encode(addresses | {key: url}), lasting=False)
    return url


def _sections(store: Store, notes: str) -> list[Any]:
    """Make panels only for what the store's runs have logged."""
    runs = [run for run in map(store.intact, store.run_ids()) if run]
    columns = _logged_columns(store, runs)
    keys = _swept_keys(store)
    panels: dict[str, list[Any]] = {}
    if notes:
        panels["Searches and their answers"] = [wr.MarkdownPanel(markdown=notes)]
    if "val_nll" in columns:
        panels["NLL"] = [_lines(column) for column in ("val_nll", "train_nll", "batch_loss", "lr")]
        panels["What each setting buys"] = [
            _loss_against(key, wr.Config(key)) for key in keys if key != "model"
        ]
        panels["Families and cost"] = _families_and_cost([run for run in runs if not run.script])
        panels["All settings"] = [_parallel_coordinates(keys)]
    scores = dict.fromkeys(of_script(run.script.metric) for run in runs if run.script)
    panels["Your scripts"] = [_lines(name) for name in scores]
    if "loss" in columns:
        panels["Range test"] = [_lines("loss", x="lr", log_x=True)]
    panels["Diagnostics"] = [_lines(column) for column in sorted(columns) if is_diagnostic(column)]
    return [
        ws.Section(name=name, panels=section_panels, is_open=True)
        for name, section_panels in panels.items()
        if section_panels
    ]


def _logged_columns(store: Store, runs: list[Run]) -> set[str]:
    """Read one history of each shape, since reading them all would be slow."""
    one_of_each = {}
    for run in runs:
        if run.status == "finished":
            shape = tuple(run.settings.get(key) for key in _SETTINGS_THAT_DECIDE_COLUMNS)
            one_of_each[shape] = run
    columns: set[str] = set()
    for run in one_of_each.values():
        for row in store.history(run):
            columns.update(row)
    return columns


def _swept_keys(store: Store) -> list[str]:
    keys = dict.fromkeys(key for sweep in store.sweeps() for key in sweep.keys)
    return [key for key in keys if key not in ("seed", "experiment")]  # No preset is in the config.


def _families_and_cost(runs: list[Run]) -> list[Any]:
    panels = [
        _loss_against(cost, wr.SummaryMetric(cost), log_x=True) for cost in ("n_params", "flops")
    ]
    if len({run.settings["model"] for run in runs}) > 1:
        panels.append(_lines("val_nll", group_by="model"))
    return panels


def _lines(column: str, x: str = "Step", log_x: bool | None = None, group_by: str = SERIES) -> Any:
    """Plot a history column as the mean and deviation of each group, by default over seeds."""
    return wr.LinePlot(
        title=metric(column),
        x=x,
        y=[metric(column)],
        log_x=log_x,
        groupby=group_by,
        groupby_aggfunc="mean",
        groupby_rangefunc="stddev",
        max_runs_to_show=MAX_RUNS,
    )


def _final_loss() -> Any:
    return wr.SummaryMetric(metric("val_nll"))


def _loss_against(name: str, x: Any, log_x: bool = False) -> Any:
    return wr.ScatterPlot(title=f"val/nll against {name}", x=x, y=_final_loss(), log_x=log_x)


def _parallel_coordinates(keys: list[str]) -> Any:
    axes = [*map(wr.Config, keys), wr.SummaryMetric("n_params"), _final_loss()]
    columns = [wr.ParallelCoordinatesPlotColumn(axis) for axis in axes]
    return wr.ParallelCoordinatesPlot(columns=columns)
