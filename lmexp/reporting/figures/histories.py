"""The learning curves of another project's runs, grouped over seeds."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import colour, legible, styled
from lmexp.tracking.logged import History


@styled
def learning_curves(histories: Mapping[str, Sequence[History]], metric: str) -> Figure:
    """Draw each configuration's mean, in a band that spans its runs. The first lies on top."""
    figure, (ax,) = style.panels(1)
    for rank, (name, runs) in enumerate(histories.items()):
        _draw_runs(ax, runs, name, rank)
    ax.set(title=legible(f"{metric} during training"), ylabel=legible(metric))
    style.step_axis(ax)
    style.legend_below(ax, 3)
    return figure


def _draw_runs(ax: Axes, runs: Sequence[History], name: str, rank: int) -> None:
    """Runs may log at different steps, so each is interpolated, but never beyond its ends."""
    steps = np.unique(np.concatenate([run.steps for run in runs]))
    values = [np.interp(steps, run.steps, run.values, left=np.nan, right=np.nan) for run in runs]
    mean = np.nanmean(values, axis=0)
    on_top = 3 if rank == 0 else 2
    ax.plot(steps, mean, color=colour(rank), linewidth=1.3, label=legible(name), zorder=on_top)
    if len(steps) == 1:  # which no line would show
        ax.plot(steps, mean, "o", color=colour(rank), zorder=on_top)
    lowest = np.nanmin(values, axis=0)
    highest = np.nanmax(values, axis=0)
    ax.fill_between(steps, lowest, highest, fc=colour(rank), alpha=0.2)
