"""The losses during training."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting import catalogue
from lmexp.reporting.figures import style
from lmexp.reporting.figures.histories import learning_curves as curves_by_name
from lmexp.reporting.figures.points import Scatter
from lmexp.reporting.figures.style import COLOURS, INK, NLL, colour, legible, styled
from lmexp.store import Run, Store
from lmexp.tracking.logged import History
from lmexp.wording import label

_EXTRA_LOSS = "loss/"  # how the history names the extra numbers that a user's loss returns


@styled
def learning_curves(store: Store, scatter: Scatter) -> Figure:
    """Draw each configuration of one sweep, or the best of each of several, averaged over seeds."""
    lines = _runs_by_line(scatter)
    if scatter.are_scripts:
        return _curves_of_scripts(store, lines, scatter.metric.name)
    histories = [
        catalogue.history_frame(store, runs).assign(line=name) for name, runs in lines.items()
    ]
    means = pd.concat(histories).groupby(["line", "step"]).mean(numeric_only=True)
    curves: dict[str, Any] = {name: means.loc[name] for name in lines}

    titles = {"batch_loss": "Batch loss, smoothed"}
    for column in means.columns:
        if column.startswith(_EXTRA_LOSS):
            titles[column] = f"The loss's {legible(column.removeprefix(_EXTRA_LOSS))}"

    figure, axes = style.panels(1 + len(titles))
    _draw_val_and_train(axes[0], curves)
    for ax, (column, title) in zip(axes[1:], titles.items(), strict=True):
        for rank, curve in enumerate(curves.values()):
            ax.plot(curve[column], **_look(rank))
        ax.set_title(title)
        style.step_axis(ax)
    return figure


def _curves_of_scripts(store: Store, lines: dict[str, Sequence[Run]], metric: str) -> Figure:
    def history_of(run: Run) -> History:
        rows = store.history(run)
        return History([row["step"] or 0 for row in rows], [row["score"] or 0 for row in rows])

    shown = list(lines.items())[: len(COLOURS)]
    curves = {name: [history_of(run) for run in runs] for name, runs in shown}
    figure = curves_by_name(curves, metric)
    figure.axes[0].set_xlabel("values given so far")
    return figure


def _runs_by_line(scatter: Scatter) -> dict[str, Sequence[Run]]:
    points = scatter.points
    several_sweeps = bool(points[0].sweep)
    if several_sweeps or len(points) > len(COLOURS):  # The lines and the colours go to the best.
        points = sorted(points, key=scatter.loss)
    lines: dict[str, Sequence[Run]] = {}
    for point in points:
        if scatter.are_trials:
            name = f"run {point.runs[0].id[:8]}"
        else:
            name = (
                point.sweep
                or label(point.values)
                or ("this script" if scatter.are_scripts else "validation")
            )
        lines.setdefault(name, point.runs)
    return lines


def _look(rank: int) -> dict[str, Any]:
    if style.has_colour(rank):
        return {"color": colour(rank), "zorder": 3, "linewidth": 1.3}
    return {"color": colour(rank), "zorder": 2, "linewidth": 0.5}


def _draw_val_and_train(ax: Axes, curves: dict[str, pd.DataFrame]) -> None:
    all_coloured = len(curves) <= len(COLOURS)
    for rank, (name, curve) in enumerate(curves.items()):
        if style.has_colour(rank):
            ax.plot(curve.val_nll.dropna(), ".-", ms=3, label=legible(name), **_look(rank))
        else:
            ax.plot(curve.val_nll.dropna(), **_look(rank))
        # Among many lines the dashes would be clutter, so they only set the axis's range.
        width = 0.8 if all_coloured else 0
        ax.plot(curve.train_nll.dropna(), "--", color=colour(rank), linewidth=width)
    if all_coloured:
        ax.plot([], "--", color=INK, linewidth=0.8, label="train")
        style.legend_below(ax, 3)
    else:
        style.legend_below(ax, 3, f"best {len(COLOURS)} of {len(curves)}")
    ax.set(title="Loss during training", ylabel=NLL)
    style.step_axis(ax)
