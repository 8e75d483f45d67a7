"""What a larger size would buy: the trained sizes, and the curve beyond them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting import bars
from lmexp.reporting.figures import scales, style
from lmexp.reporting.figures.style import BLUE, INK, LOSS, RED, legible, styled
from lmexp.stats.metric import VALIDATION_LOSS
from lmexp.studies.trends import Extrapolation

FORECAST_REACH = 10  # A page forecasts this many times the largest size that was trained.


@styled
def forecasts(extrapolations: Sequence[Extrapolation]) -> Figure:
    """Draw a panel for each extrapolation, which must be along a single key."""
    figure, axes = style.panels(len(extrapolations))
    for ax, extrapolation in zip(axes, extrapolations, strict=True):
        _draw_forecast(ax, extrapolation)
    return figure


def _draw_forecast(ax: Axes, extrapolation: Extrapolation) -> None:
    (key,) = extrapolation.at
    trend = extrapolation.trend
    metric = extrapolation.metric
    sizes = trend.sizes[:, 0]
    order = sizes.argsort()
    ax.plot(
        sizes[order], metric.to_score(trend.losses[order]), "o-", color=INK, ms=4, label="trained"
    )

    beyond = np.geomspace(sizes.max(), extrapolation.target[0], 12)
    predictions = np.array([trend.predict(np.array([size])) for size in beyond])
    value, low, high = np.vectorize(metric.within_range)(metric.to_score(predictions)).T
    ax.plot(beyond, value, "--", color=RED, label="forecast")
    ax.fill_between(beyond, low, high, fc=RED, alpha=0.2, label=bars.FORECAST_INTERVAL)

    tested_sizes = sizes[trend.kept_back]
    ax.plot(tested_sizes, metric.to_score(trend.tests), "x", color=BLUE, ms=8, label="self-test")
    scales.value_axis(ax, [*sizes, extrapolation.target[0]], units=beyond[-1] > 1000)
    ax.set_title(legible(f"What more {key} would buy"))
    ax.set(xlabel=legible(key), ylabel=LOSS if metric == VALIDATION_LOSS else legible(metric.name))
    style.legend_below(ax, 2)
