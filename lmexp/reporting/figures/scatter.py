"""Every configuration's score, against each varied key and against its cost."""

from collections import defaultdict
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting.figures import style
from lmexp.reporting.figures.points import Point, Scatter
from lmexp.reporting.figures.style import COLOURS, FAINT, INK, colour, legible, styled
from lmexp.settings.values import Value
from lmexp.stats import without
from lmexp.stats.rates import TUNED
from lmexp.wording import label, literal

MANY_TRIALS = 12  # With more, the worst are left above the top of the axes.


class Cost(Enum):
    """The panels of `frontier`, in their order."""

    PARAMETERS = "parameters"
    COMPUTE = "training compute"

    def of(self, point: Point) -> int:
        run = point.runs[0]
        return run.flops if self is Cost.COMPUTE else run.n_params

    @property
    def axis_label(self) -> str:
        return f"{self.value} (FLOP)" if self is Cost.COMPUTE else self.value


class _Placed(NamedTuple):
    x: float
    point: Point


@styled
def by_key(scatter: Scatter) -> Figure:
    """Draw a panel for each of `scatter.keys`, in their order."""
    figure, axes = style.panels(len(scatter.keys))
    for ax, key in zip(axes, scatter.keys, strict=True):
        _draw_key(ax, scatter, key)
    return figure


def _draw_key(ax: Axes, scatter: Scatter, key: str) -> None:
    points = [point for point in scatter.points if key in point.values]
    values: list[Any] = list(dict.fromkeys(point.values[key] for point in points))
    numeric = all(type(value) in (int, float) for value in values)
    if numeric:
        values.sort()

    too_many_to_name = len(values) > style.MAX_NAMED_TICKS
    if numeric and (too_many_to_name or scatter.are_trials or key == "lr"):
        x_of = {value: value for value in values}
        lowest = values[0] if values[0] > 0 else np.inf  # No log axis reaches down to zero.
        style.log_scale(ax.xaxis, lowest, values[-1])
    else:
        x_of = {value: position for position, value in enumerate(values)}
        style.name_ticks(ax, [literal(value) for value in values])

    for rank, (name, line) in enumerate(_lines(scatter, key).items()):
        in_order = sorted(line, key=lambda value: x_of[value])
        x = [x_of[value] for value in in_order]
        means = [line[value].mean for value in in_order]
        lows = [min(line[value].scores) for value in in_order]
        highs = [max(line[value].scores) for value in in_order]
        ax.plot(x, means, "o-" if numeric else "o", color=colour(rank), label=legible(name))
        ax.vlines(x, lows, highs, color=colour(rank))

    placed = [_Placed(x_of[point.values[key]], point) for point in points]
    _draw_every_point(ax, scatter, placed)
    _add_labels(ax, scatter, key, x_label=key)


def _lines(scatter: Scatter, key: str) -> dict[str, dict[Value, Point]]:
    """Return the best point at each value of the key, for each line by its name."""
    if scatter.are_trials:
        return {}
    line_keys = _keys_that_part_lines(scatter, key)
    best_first = sorted(scatter.points, key=scatter.loss)
    lines: dict[str, dict[Value, Point]] = defaultdict(dict)
    for point in best_first:
        if key not in point.values:
            continue
        fixed = {other: point.values[other] for other in line_keys if other in point.values}
        name = point.sweep or label(fixed)
        lines[name].setdefault(point.values[key], point)
    return dict(sorted(lines.items()))


def _keys_that_part_lines(scatter: Scatter, key: str) -> list[str]:
    """Return the keys whose combinations each get a line, so that a crossing shows.

    If there are more combinations than colours, each model gets a line instead.
    """
    other_keys = [other for other in scatter.keys if other not in (key, *TUNED)]
    combinations = {label(without(point.values, key, *TUNED)) for point in scatter.points}
    if len(combinations) <= len(COLOURS):
        return other_keys
    return ["model"] if "model" in other_keys else []


@styled
def frontier(scatter: Scatter) -> Figure:
    """Draw the loss against each cost, joining the configurations that nothing cheaper beats."""
    scatter.refuse_scripts("frontier")
    lines: dict[str, list[Point]] = defaultdict(list)
    for point in scatter.points:
        name = point.sweep or str(point.values.get("model", "best for its cost"))
        lines[name].append(point)

    figure, axes = style.panels(len(Cost))
    for ax, cost in zip(axes, Cost, strict=True):
        for rank, (name, points) in enumerate(lines.items()):
            cheapest_first = sorted((cost.of(point), point.mean) for point in points)
            x, y = np.array(cheapest_first, float).T
            best = y == np.minimum.accumulate(y)
            ax.plot(x[best], y[best], "o-", color=colour(rank), markersize=5, label=legible(name))
        costs = [cost.of(point) for point in scatter.points]
        style.log_scale(ax.xaxis, min(costs), max(costs), units=True)
        _draw_every_point(ax, scatter, [_Placed(cost.of(point), point) for point in scatter.points])
        _add_labels(ax, scatter, cost.value, x_label=cost.axis_label)
    return figure


def _draw_every_point(ax: Axes, scatter: Scatter, placed: list[_Placed]) -> None:
    """Draw a grey dot for each point, a star on the recommended ones, and the baseline."""
    means = [point.mean for _, point in placed]
    ax.plot([x for x, _ in placed], means, ".", color=FAINT, zorder=1)
    star_x = [x for x, point in placed if point.recommended]
    star_y = [point.mean for _, point in placed if point.recommended]
    ax.plot(star_x, star_y, "*", color=INK, mfc="gold", ms=15, zorder=5, label="recommended")
    if scatter.are_trials and len(placed) > MANY_TRIALS:  # The worst would flatten the rest.
        low, high = np.quantile(means, [0, 0.85])
        span = high - low
        ax.set_ylim(low - 0.08 * span - 1e-3, high + 0.1 * span + 1e-3)
    if scatter.ngram:
        _draw_ngram_if_near(ax, scatter.ngram)


def _draw_ngram_if_near(ax: Axes, ngram: float) -> None:
    """Leave out a baseline that is so far off that it would flatten the points."""
    low, high = ax.get_ylim()
    reach = 3 * (high - low)
    if low - reach < ngram < high + reach:
        margin = 0.06 * (max(high, ngram) - min(low, ngram))
        ax.set_ylim(min(low, ngram - margin), max(high, ngram + margin))
        style.dotted_line(ax, ngram, label="n-gram")


def _add_labels(ax: Axes, scatter: Scatter, against: str, x_label: str) -> None:
    ax.set_title(legible(f"{scatter.quantity} against {against}"))
    ax.set(xlabel=legible(x_label), ylabel=legible(scatter.metric.name))
    style.legend_below(ax, 3)
