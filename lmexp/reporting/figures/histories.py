"""The learning curves of another project's runs, grouped over seeds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting import bars
from lmexp.reporting.figures import scales, style
from lmexp.reporting.figures.palette import Palette
from lmexp.reporting.figures.style import MARKER_SIZE, legible, styled
from lmexp.settings.values import Flat
from lmexp.tracking.logged import History

MARKERS_ON_A_LINE = 8


class Course(NamedTuple):
    """One configuration's values, and the history of each of its seeds."""

    values: Flat
    runs: Sequence[History]


@styled
def learning_curves(courses: Sequence[Course], metric: str, palette: Palette) -> Figure:
    """Draw each configuration's mean, in a band of one standard deviation over its seeds."""
    figure, (ax,) = style.panels(1)
    names = [course.values for course in courses]
    for course, look in zip(courses, palette.looks(names), strict=True):
        _draw_runs(ax, course.runs, look)
    palette.add_to_legend(ax, names, markersize=MARKER_SIZE)
    ax.set(title=legible(f"{metric} during training"), ylabel=legible(metric))
    scales.step_axis(ax)
    style.legend_below(ax, 3)
    style.footnote(ax, bars.spread_in_words(len(course.runs) for course in courses))
    return figure


def _draw_runs(ax: Axes, runs: Sequence[History], look: dict[str, Any]) -> None:
    """Runs may log at different steps, so each is interpolated, but never beyond its ends."""
    steps = np.unique(np.concatenate([run.steps for run in runs]))
    values = [np.interp(steps, run.steps, run.values, left=np.nan, right=np.nan) for run in runs]
    by_seed = pd.DataFrame(values)  # [seeds, steps]
    mean = by_seed.mean().to_numpy()
    stride = math.ceil(len(steps) / MARKERS_ON_A_LINE)
    ax.plot(steps, mean, linewidth=1.3, markersize=MARKER_SIZE, markevery=stride, **look)
    if len(runs) > 1:
        deviation = by_seed.std().to_numpy()
        ax.fill_between(steps, mean - deviation, mean + deviation, fc=look["color"], alpha=0.2)
