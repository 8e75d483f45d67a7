"""The store as tidy pandas frames."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from lmexp.store.folder import Store
from lmexp.store.records import METRICS, Run
from lmexp.studies.study import Study, trained
from lmexp.terminal import LmexpError, label


def runs_frame(runs: Sequence[Run]) -> pd.DataFrame:
    frame = pd.DataFrame(map(Run.row, runs), columns=None if runs else ["id", "status", *METRICS])
    return frame.astype(dict.fromkeys(METRICS, float))


def history_frame(store: Store, runs: Sequence[Run]) -> pd.DataFrame:
    rows = [{"id": run.id} | row for run in runs for row in store.history(run)]
    frame = pd.DataFrame(rows, columns=None if rows else ["id", "step"])
    return frame.astype(dict.fromkeys(frame.columns[2:], float))


def check_one_list(study: Study) -> None:
    study.best()  # explains a sweep with no trained run
    if len({run.scored_on for run in study.trained}) > 1:
        raise LmexpError(
            f"Sweep {study.sweep.id} uses several word lists or splits, which cannot share a "
            "figure. `lmexp report` draws each of them."
        )


def configurations(study: Study) -> pd.DataFrame:
    """One row per configuration that trained: its settings, and its means over seeds."""
    check_one_list(study)
    rows = []
    for values, entries in study.configurations:
        if runs := trained(entries):
            name = f"run {runs[0].id[:8]}" if study.sweep.kind == "tune" else label(values)
            means = {"val_nll": fmean(run.val_nll for run in runs)}
            means["train_nll"] = fmean(run.metrics.train_nll or 0 for run in runs)
            ids = [run.id for run in runs]
            rows.append(runs[0].row() | values | means | {"ids": ids, "label": name or "all runs"})
    return pd.DataFrame(rows)


def grid(study: Study, rows: str, columns: str, eps: float) -> pd.DataFrame:
    """The best configuration in each cell. One overfits if its gain over some smaller model is
    worthwhile on the training words and not on validation."""
    for key in (rows, columns):
        if key not in study.keys:
            raise LmexpError(
                f"Sweep {study.sweep.id} does not vary {key}. Name two keys that it does."
            )
    cells = configurations(study).dropna(subset=[rows, columns])  # a model may lack one
    cells = cells.sort_values("val_nll").drop_duplicates([rows, columns])

    def overfits(cell: "pd.Series[Any]") -> bool:
        smaller = cells[(cells[rows] <= cell[rows]) & (cells[columns] <= cell[columns])]
        fits_better = smaller.train_nll - cell.train_nll > eps
        return any(fits_better & (smaller.val_nll - cell.val_nll < eps))

    cells["gap"], cells["overfits"] = cells.val_nll - cells.train_nll, cells.apply(overfits, axis=1)
    kept = [rows, columns, "n_params", "train_nll", "val_nll", "gap", "overfits"]
    return cells[kept].sort_values([rows, columns], ignore_index=True)
