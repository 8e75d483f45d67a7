"""A W&B workspace for the store's sweeps. It runs in the client's process."""

from contextlib import suppress
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as wr
import wandb_workspaces.workspaces as ws

from lmexp.store.folder import Store
from lmexp.store.formats import encode
from lmexp.tracking.names import DIAGNOSTICS, SERIES, metric


def _lines(name: str, **options: Any) -> Any:
    over_seeds = {"groupby": SERIES, "groupby_aggfunc": "mean", "groupby_rangefunc": "stddev"}
    return wr.LinePlot(title=name, y=[name], **{"x": "Step"} | over_seeds | options)


def sections(store: Store) -> list[Any]:
    """Panels only for what the store's runs have logged."""
    runs = list(filter(None, map(store.intact, store.run_ids())))
    kinds = {
        tuple(r.settings.get(k) for k in ("task", "model", "n_layers", "activation")): r
        for r in runs
        if r.status == "finished"
    }
    columns = {column for run in kinds.values() for row in store.history(run) for column in row}
    keys = list(dict.fromkeys(k for sweep in store.sweeps() for k in sweep.keys))
    keys = [
        key for key in keys if key not in ("seed", "experiment")
    ]  # a preset is not in the config
    score = wr.SummaryMetric(metric("val_nll"))
    panels: dict[str, list[Any]] = {}
    if "val_nll" in columns:
        panels["NLL"] = [_lines(metric(c)) for c in ("val_nll", "train_nll", "batch_loss", "lr")]
        panels["What each setting buys"] = [
            wr.ScatterPlot(title=f"val/nll against {key}", x=wr.Config(key), y=score)
            for key in keys
        ]
        axes = [*map(wr.Config, keys), wr.SummaryMetric("n_params"), score]
        panels["All settings"] = [
            wr.ParallelCoordinatesPlot(columns=list(map(wr.ParallelCoordinatesPlotColumn, axes)))
        ]
    if "loss" in columns:
        panels["Range test"] = [_lines(metric("loss"), x="lr", log_x=True)]
    health = sorted(c for c in columns if c.rpartition("_")[0] in DIAGNOSTICS)
    panels["Diagnostics"] = [_lines(metric(column)) for column in health]
    return [
        ws.Section(name=name, panels=some, is_open=True) for name, some in panels.items() if some
    ]


def save(store: Store, project: str, entity: str | None) -> str:
    """Update the workspace that this store made before, or create one. Returns its address."""
    entity = entity or wandb.Api().default_entity
    place = f"{wandb.setup().settings.base_url}/{entity}/{project}"
    known = store.read("online/dashboards.json") or {}
    workspace = ws.Workspace(entity=entity, project=project, name="lmexp")
    if place in known:
        with suppress(ValueError):  # it was deleted
            workspace = ws.Workspace.from_url(known[place])
    workspace.sections = sections(store)
    url = workspace.save().url
    store.write("online/dashboards.json", encode(known | {place: url}))
    return url
