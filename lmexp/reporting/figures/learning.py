"""The losses during training."""

import math
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting import bars, catalogue
from lmexp.reporting.figures import histories, scales, style
from lmexp.reporting.figures.histories import MARKERS_ON_A_LINE, Course
from lmexp.reporting.figures.palette import Palette
from lmexp.reporting.figures.points import Point, Scatter
from lmexp.reporting.figures.style import COLOURS, FAINT, INK, MARKER_SIZE, NLL, legible, styled
from lmexp.settings.values import Flat
from lmexp.store import Run, Store
from lmexp.tracking.logged import History
from lmexp.wording import label

MOST_NAMED = 12  # lines
_EXTRA_LOSS = "loss/"  # how the history names the extra numbers that a user's loss returns


class _Curve(NamedTuple):
    means: pd.DataFrame  # over the seeds, with a row for each step
    look: dict[str, Any]


@styled
def learning_curves(store: Store, scatter: Scatter) -> Figure:
    """Draw each configuration of one sweep, or the best of each of several, averaged over seeds."""
    named, others = _choose_lines(scatter)
    names = [_name(scatter, point) for point in named]
    palette = Palette(names) if scatter.are_trials and not named[0].sweep else scatter.palette
    if scatter.are_scripts:
        courses = []
        for name, point in zip(names, named, strict=True):
            courses.append(Course(name, [_history_of_script(store, run) for run in point.runs]))
        figure = histories.learning_curves(courses, scatter.metric.name, palette)
        figure.axes[0].set_xlabel("values given so far")
        return figure

    curves = []
    for point, look in zip(named, palette.looks(names), strict=True):
        curves.append(_Curve(_means(store, point), look | {"zorder": 3, "linewidth": 1.1}))
    grey = {"color": FAINT, "zorder": 2, "linewidth": 0.5}
    grey_curves = [_Curve(_means(store, point), grey) for point in others]

    titles = {"val_nll": "Validation loss during training", "batch_loss": "Batch loss, smoothed"}
    for curve in curves + grey_curves:
        for column in curve.means.columns:
            if column.startswith(_EXTRA_LOSS):
                titles[column] = f"The loss's {legible(column.removeprefix(_EXTRA_LOSS))}"

    figure, axes = style.panels(len(titles))
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        _draw_column(ax, curves, column)
        palette.add_to_legend(ax, names, markersize=MARKER_SIZE)
        ax.set_title(title)
        style.footnote(ax, bars.mean_in_words(len(point.runs) for point in named))
    axes[0].set_ylabel(NLL)
    axes[1].set_ylabel("training loss")
    if len(named) <= len(COLOURS):  # Among more lines, the dashes would be clutter.
        _draw_training_losses(axes[0], curves)
    for ax, column in zip(axes, titles, strict=True):
        if others:
            ax.set_ylim(ax.get_ylim())  # A poor run must not flatten the named ones.
            _draw_column(ax, grey_curves, column)
            ax.plot([], color=FAINT, linewidth=0.8, label="other settings")
        scales.step_axis(ax)
        style.legend_below(ax, 4)
    return figure


def _choose_lines(scatter: Scatter) -> tuple[list[Point], list[Point]]:
    """Return the points whose lines are coloured and named, and those whose lines are grey."""
    best_first = sorted(scatter.points, key=scatter.loss)
    several_sweeps = bool(best_first[0].sweep)
    if len(best_first) <= len(COLOURS) and not several_sweeps:
        return best_first, []
    # Of those that differ only in the rate, the best stands for all.
    keys = scatter.untuned_keys or scatter.keys
    leaders: dict[str, Point] = {}
    for point in best_first:
        leaders.setdefault(label(point.line(keys)), point)
    if several_sweeps:
        return list(leaders.values()), []
    most = MOST_NAMED if len(leaders) <= MOST_NAMED and not scatter.are_trials else len(COLOURS)
    named = list(leaders.values())[:most]
    return named, [point for point in best_first if point not in named]


def _name(scatter: Scatter, point: Point) -> Flat:
    if scatter.are_trials and not point.sweep:
        return {"run": point.runs[0].id[:8]}
    tuned_keys = [key for key in scatter.keys if key not in scatter.untuned_keys]
    return point.line([*scatter.untuned_keys, *tuned_keys])


def _history_of_script(store: Store, run: Run) -> History:
    rows = store.history(run)
    return History([row["step"] or 0 for row in rows], [row["score"] or 0 for row in rows])


def _means(store: Store, point: Point) -> pd.DataFrame:
    return catalogue.history_frame(store, point.runs).groupby("step").mean(numeric_only=True)


def _draw_column(ax: Axes, curves: list[_Curve], column: str) -> None:
    for means, look in curves:
        if column in means:
            line = means[column].dropna()
            stride = max(1, math.ceil(len(line) / MARKERS_ON_A_LINE))
            lone_point: dict[str, Any] = {"marker": "."} if len(line) == 1 else {}
            ax.plot(line, markersize=MARKER_SIZE, markevery=stride, **(lone_point | look))


def _draw_training_losses(ax: Axes, curves: list[_Curve]) -> None:
    for means, look in curves:
        ax.plot(means.train_nll.dropna(), "--", color=look["color"], linewidth=0.8)
    if not style.legend_labels(ax):
        ax.plot([], color=INK, linewidth=1.1, label="validation")
    ax.plot([], "--", color=INK, linewidth=0.8, label="train")
    ax.set_title("Loss during training")
    style.explain(
        ax, "Dashes are the loss on training words. A wide gap means that the model memorises."
    )
