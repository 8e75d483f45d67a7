"""The loss over two sizes, with the boundary beyond which models overfit."""

from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.reporting import bars
from lmexp.reporting.figures import style
from lmexp.reporting.figures.points import Scatter
from lmexp.reporting.figures.style import NLL, ORANGE, styled

MAX_ANNOTATED = 7  # With more rows or columns, a number does not fit in its cell.
OVERFITTING = (
    "A model overfits when it beats a smaller one by more than ε on training words but not on "
    "validation."
)


@styled
def heatmaps(scatter: Scatter, rows: str, columns: str, eps: float) -> Figure:
    scatter.refuse_scripts("heatmaps")
    if rows not in scatter.keys or columns not in scatter.keys:
        raise LmexpError(f"The sweep does not vary both {rows} and {columns}. Name two keys.")
    cells = _best_in_each_cell(scatter, rows, columns)
    cells["overfits"] = _overfits(cells, rows, columns, eps)
    cells = cells.set_index([rows, columns])
    overfits = cells.overfits.unstack(fill_value=False).to_numpy(bool)
    gaps = cells.val_nll - cells.train_nll

    figure, (left, right) = style.panels(2)
    _draw_map(left, cells.val_nll.unstack(), "Validation NLL", "mako_r")
    _draw_map(right, gaps.unstack(), "Validation minus train NLL", "rocket_r")
    for ax in (left, right):
        _outline(ax, overfits)
        style.footnote(ax, bars.mean_in_words(cells.seeds))
        if overfits.any():
            style.explain(ax, OVERFITTING)
    return figure


def _best_in_each_cell(scatter: Scatter, rows: str, columns: str) -> pd.DataFrame:
    records = []
    for point in scatter.points:
        if rows in point.values and columns in point.values:
            train_nll = fmean(run.metrics.train_nll or 0 for run in point.runs)
            scores = {"val_nll": point.mean, "train_nll": train_nll, "seeds": len(point.runs)}
            records.append(point.values | scores)
    return pd.DataFrame(records).sort_values("val_nll").drop_duplicates([rows, columns])


def _overfits(cells: pd.DataFrame, rows: str, columns: str, eps: float) -> Array:
    """Mark the cells whose gain over a smaller model is worthwhile on the training words alone."""

    def excess(column: str) -> Array:  # (cell, other cell)
        numbers = cells[column].to_numpy()
        return np.subtract.outer(numbers, numbers)

    is_larger = (excess(rows) >= 0) & (excess(columns) >= 0)
    gains_on_train = excess("train_nll") < -eps
    no_gain_on_val = excess("val_nll") > -eps
    return np.any(is_larger & gains_on_train & no_gain_on_val, axis=1)


def _draw_map(ax: Axes, table: pd.DataFrame, title: str, colour_map: str) -> None:
    sns.heatmap(
        table,
        ax=ax,
        cmap=colour_map,
        linewidths=0.5,
        annot=max(table.shape) <= MAX_ANNOTATED,
        fmt=".3f",
        annot_kws={"size": 9},
        cbar_kws={"label": NLL},
    )
    ax.invert_yaxis()
    ax.tick_params("y", rotation=0)
    ax.set_title(title)


def _outline(ax: Axes, overfits: Array) -> None:
    """Draw every cell edge that parts an overfitting model from one that is not."""
    padded = np.pad(overfits, 1)
    row, x = np.nonzero(padded[1:-1, 1:] != padded[1:-1, :-1])  # the vertical edges
    y, column = np.nonzero(padded[1:, 1:-1] != padded[:-1, 1:-1])  # the horizontal edges
    look: dict[str, Any] = {"capstyle": "projecting", "clip_on": False}
    for colour, width in (("white", 5.5), (ORANGE, 3)):  # The white shows it on any cell.
        ax.vlines(x, row, row + 1, colors=colour, linewidths=width, **look)
        ax.hlines(y, column, column + 1, colors=colour, linewidths=width, **look)
    if overfits.any():
        ax.plot([], color=ORANGE, linewidth=3, label="the models inside overfit")
    else:
        ax.plot([], color=ORANGE, linewidth=0, label="no model here overfits")
    style.legend_below(ax, 1)
