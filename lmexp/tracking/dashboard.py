"""A W&B workspace for the store's sweeps. It runs in the client's process."""

from contextlib import suppress
from typing import Any

import wandb_workspaces.reports.v2 as wr
import wandb_workspaces.workspaces as ws

from lmexp.store import Store
from lmexp.store.formats import encode
from lmexp.tracking.mirror import DIAGNOSTICS, SERIES, Place, metric

MAX_RUNS = 100  # in a panel; wandb shows ten unless it is told


def _lines(name: str, **options: Any) -> Any:
    over_seeds = {"groupby": SERIES, "groupby_aggfunc": "mean", "groupby_rangefunc": "stddev"}
    return wr.LinePlot(
        title=name, y=[name], max_runs_to_show=MAX_RUNS, **{"x": "Step"} | over_seeds | options
    )


def sections(store: Store, notes: str) -> list[Any]:
    """Panels only for what the store's runs have logged."""
    runs = list(filter(None, map(store.intact, store.run_ids())))
    shape = "task", "model", "n_layers", "activation"
    kinds = {tuple(map(r.settings.get, shape)): r for r in runs if r.status == "finished"}
    columns = {column for run in kinds.values() for row in store.history(run) for column in row}
    keys = list(dict.fromkeys(k for sweep in store.sweeps() for k in sweep.keys))
    keys = [key for key in keys if key not in ("seed", "experiment")]  # no preset is in the config
    score = wr.SummaryMetric(metric("val_nll"))
    panels: dict[str, list[Any]] = {}
    if notes:
        panels["Searches and their answers"] = [wr.MarkdownPanel(markdown=notes)]
    if "val_nll" in columns:
        panels["NLL"] = [_lines(metric(c)) for c in ("val_nll", "train_nll", "batch_loss", "lr")]

        def against(name: str, x: Any, log: bool = False) -> Any:
            return wr.ScatterPlot(title=f"val/nll against {name}", x=x, y=score, log_x=log)

        panels["What each setting buys"] = [against(k, wr.Config(k)) for k in keys if k != "model"]
        costs = "n_params", "flops"
        panels["Families and cost"] = [
            against(cost, wr.SummaryMetric(cost), True) for cost in costs
        ]
        if len({run.settings["model"] for run in runs}) > 1:
            panels["Families and cost"].append(_lines(metric("val_nll"), groupby="model"))
        axes = [*map(wr.Config, keys), wr.SummaryMetric("n_params"), score]
        panels["All settings"] = [
            wr.ParallelCoordinatesPlot(columns=list(map(wr.ParallelCoordinatesPlotColumn, axes)))
        ]
    if "loss" in columns:
        panels["Range test"] = [_lines(metric("loss"), x="lr", log_x=True)]
    health = sorted(c for c in columns if c.rpartition("_")[0] in DIAGNOSTICS)
    panels["Diagnostics"] = [_lines(metric(column)) for column in health]
    return [ws.Section(name=k, panels=some, is_open=True) for k, some in panels.items() if some]


def save(store: Store, where: Place, notes: str) -> str:
    """Update the workspace that this store made before, or create one. Returns its address."""
    place = "/".join(where)
    known = store.read("online/dashboards.json") or {}
    workspace = ws.Workspace(entity=where.entity, project=where.project, name="lmexp")
    if place in known:
        with suppress(ValueError):  # it was deleted
            workspace = ws.Workspace.from_url(known[place])
    workspace.sections = sections(store, notes)
    workspace.settings.max_runs = MAX_RUNS
    url = workspace.save().url
    store.write("online/dashboards.json", encode(known | {place: url}))
    return url
