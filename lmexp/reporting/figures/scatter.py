"""Every configuration's score, against each varied key and against its cost."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting import bars
from lmexp.reporting.figures import scales, style
from lmexp.reporting.figures.points import Point, Scatter
from lmexp.reporting.figures.style import COLOURS, FAINT, INK, MARKER_SIZE, legible, styled
from lmexp.settings.values import Flat
from lmexp.wording import label, literal

HUGE = 1e6  # A value this large is written as 1M.
LONGEST_NUMBER = 6  # characters; longer values make poor labels, and get round ticks instead
MANY_TRIALS = 12  # With more, the worst are left off the scale.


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


class _Line(NamedTuple):
    values: Flat  # those that all its points share
    points: list[Point]  # the best first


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
    values.sort(key=lambda value: scatter.palette.places({key: value}))
    numeric = all(type(value) in (int, float) for value in values)
    are_many = len(values) > scales.MAX_NAMED_TICKS
    are_long = any(len(literal(value)) > LONGEST_NUMBER for value in values)
    are_scattered = scatter.are_trials or _are_scattered(scatter, points, key)
    to_scale = numeric and (are_many or are_long or are_scattered or key == scatter.rate)
    x_of = {value: value if to_scale else place for place, value in enumerate(values)}

    lines = [] if scatter.are_trials else _lines(scatter, points, _line_keys(scatter, key))
    on_lines = []
    others = []
    for place, line in enumerate(lines):
        shift = 0 if to_scale else style.side_by_side(place, len(lines))
        best_at: dict[float, _Placed] = {}
        for point in line.points:
            x = x_of[point.values[key]] + shift
            if x in best_at:
                others.append(_Placed(x, point))
            else:
                best_at[x] = _Placed(x, point)
        on_lines.append([best_at[x] for x in sorted(best_at)])
    if scatter.are_trials:
        others = [_Placed(x_of[point.values[key]], point) for point in points]
    elif others:
        style.explain(ax, "The line takes the best at each value, and grey dots are the others.")

    # Among many values, neighbours seldom share their other settings, and a line would zigzag.
    zigzags = are_scattered or (are_many and len(lines) == 1 and len(scatter.keys) > 1)
    drawn = _draw_points(ax, scatter, lines, on_lines, others, joined=numeric and not zigzags)
    if to_scale:
        scales.value_axis(ax, drawn, units=values[-1] >= HUGE)
    else:
        scales.name_ticks(ax, [literal(value) for value in values])
    _add_labels(ax, scatter, key, x_label=key)


def _are_scattered(scatter: Scatter, points: list[Point], key: str) -> bool:
    """Say whether no two points share their other settings, as in a random search."""
    other_keys = [other for other in scatter.untuned_keys if other != key]
    combinations = {label(point.line(other_keys)) for point in points}
    return len(combinations) == len(points) > len(COLOURS)


def _line_keys(scatter: Scatter, key: str) -> list[str]:
    """Return the keys whose combinations each get a line, so that a crossing shows.

    If there are more combinations than colours, each model gets a line instead.
    """
    other_keys = [other for other in scatter.untuned_keys if other != key]
    combinations = {label(point.line(other_keys)) for point in scatter.points}
    if len(combinations) <= len(COLOURS):
        return other_keys
    return ["model"] if "model" in other_keys else []


def _lines(scatter: Scatter, points: list[Point], keys: Sequence[str]) -> list[_Line]:
    """Group the points by their values of these keys, in the order of those values."""
    lines: dict[str, _Line] = {}
    for point in sorted(points, key=scatter.loss):
        values = point.line(keys)
        line = lines.setdefault(label(values), _Line(values, []))
        line.points.append(point)
    return sorted(lines.values(), key=lambda line: scatter.palette.places(line.values))


@styled
def frontier(scatter: Scatter) -> Figure:
    """Draw the loss against each cost, joining the configurations that nothing cheaper beats."""
    scatter.refuse_scripts("frontier")
    lines = _lines(scatter, scatter.points, ["model"])
    figure, axes = style.panels(len(Cost))
    for ax, cost in zip(axes, Cost, strict=True):
        on_lines = []
        others = []
        for line in lines:
            unbeaten: list[_Placed] = []
            for point in sorted(line.points, key=cost.of):
                if not unbeaten or point.mean < unbeaten[-1].point.mean:
                    unbeaten.append(_Placed(cost.of(point), point))
                else:
                    others.append(_Placed(cost.of(point), point))
            on_lines.append(unbeaten)
        if any(len(unbeaten) > 1 for unbeaten in on_lines):
            style.explain(ax, "A line joins the configurations that nothing cheaper beats.")
        drawn = _draw_points(ax, scatter, lines, on_lines, others, joined=True)
        scales.value_axis(ax, drawn, units=True)
        _add_labels(ax, scatter, cost.value, x_label=cost.axis_label)
    return figure


def _draw_points(
    ax: Axes,
    scatter: Scatter,
    lines: list[_Line],
    on_lines: list[list[_Placed]],
    others: list[_Placed],
    joined: bool,
) -> list[float]:
    """Draw each line's points with their bars, the others in grey, the star and the baseline.

    Return the x of each point that is drawn.
    """
    names = [line.values for line in lines]
    shape: dict[str, Any] = {"linestyle": "-" if joined else "", "markersize": MARKER_SIZE}
    marked = []
    for placed, look in zip(on_lines, scatter.palette.looks(names), strict=True):
        x = [x for x, _ in placed]
        means = [point.mean for _, point in placed]
        deviations = [bars.deviation(point.scores) for _, point in placed]
        ax.plot(x, means, linewidth=1.2, zorder=3, **look, **shape)
        style.error_bars(ax, x, means, deviations, look["color"])
        marked += placed
    scatter.palette.add_to_legend(ax, names, **shape)
    if marked:
        style.footnote(ax, bars.spread_in_words(len(point.scores) for _, point in marked))

    _draw_stars(ax, [placed for placed in marked + others if placed.point.recommended])
    if others:
        others = _draw_others(ax, scatter, others, marked)
    if scatter.ngram:
        scales.baselines(ax, {"n-gram": scatter.ngram})
    return [x for x, _ in marked + others]


def _draw_stars(ax: Axes, recommended: list[_Placed]) -> None:
    """The star lies under the point and its bar, so that it hides neither."""
    if recommended:
        x = [x for x, _ in recommended]
        y = [point.mean for _, point in recommended]
        look: dict[str, Any] = {"mfc": "gold", "mec": INK, "mew": 0.4, "ms": 17, "zorder": 2}
        ax.plot(x, y, "*", label="recommended", clip_on=False, **look)


def _draw_others(
    ax: Axes, scatter: Scatter, others: list[_Placed], marked: list[_Placed]
) -> list[_Placed]:
    """Draw a grey dot for each, but only count those that are bad enough to flatten the rest."""
    losses = [scatter.loss(point) for _, point in marked + others]
    if scatter.are_trials and len(losses) > MANY_TRIALS:
        limit = float(np.quantile(losses, 0.85))
    elif marked:
        worst = max(scatter.loss(point) for _, point in marked)
        limit = max(worst + (worst - min(losses)) / 2, float(np.median(losses)))
    else:
        limit = max(losses)
    shown = [
        placed
        for placed in others
        if placed.point.recommended or scatter.loss(placed.point) <= limit
    ]

    name = "trials" if scatter.are_trials else "other settings"
    if len(shown) < len(others):
        name += f" ({len(others) - len(shown):,} off the scale)"
    x = [x for x, _ in shown]
    means = [point.mean for _, point in shown]
    ax.plot(x, means, ".", color=FAINT if marked else style.GREY, zorder=1, label=name)
    return shown


def _add_labels(ax: Axes, scatter: Scatter, against: str, x_label: str) -> None:
    ax.set_title(legible(f"{scatter.quantity} against {against}"))
    ax.set(xlabel=legible(x_label), ylabel=legible(scatter.metric.name))
    style.legend_below(ax, 4)
