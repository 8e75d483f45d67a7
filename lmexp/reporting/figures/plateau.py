"""Where returns on one key diminish: the loss at each value, and what each step gains."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.data.dataset import Array
from lmexp.reporting import bars
from lmexp.reporting.curve import Curve
from lmexp.reporting.figures import scales, style
from lmexp.reporting.figures.palette import Palette
from lmexp.reporting.figures.style import COLOURS, FAINT, INK, MARKER_SIZE, NLL, legible, styled
from lmexp.settings.values import Value
from lmexp.stats.metric import VALIDATION_LOSS, Metric
from lmexp.studies import Study
from lmexp.wording import literal


@dataclass
class _Line:
    """A curve, with where and how it is drawn."""

    curve: Curve
    x: Array
    is_named: bool  # The others are grey, and are not in the legend.
    look: dict[str, Any]

    def numbers(self, field: str) -> Array:
        """Return one field of each of the curve's points, with NaN where it has none."""
        return np.array([getattr(point, field) for point in self.curve.values], float)


@styled
def plateau(study: Study, curves: Sequence[Curve], palette: Palette) -> Figure:
    figure, (left, right) = style.panels(2)
    first = curves[0]
    values = list(dict.fromkeys(point.value for curve in curves for point in curve.values))
    values.sort(key=lambda value: palette.places({first.key: value}))
    names = [literal(value) for value in values]
    metric = study.metric
    lines = _lines(curves, values, metric, palette)
    joined = all(type(value) in (int, float) for value in values)

    named = [line.curve.fixed for line in lines if line.is_named]
    shape: dict[str, Any] = {"linestyle": "-" if joined else "", "markersize": MARKER_SIZE}
    if len(lines) > 1:
        palette.add_to_legend(left, named, **shape)
        palette.add_to_legend(right, named, linestyle="", markersize=MARKER_SIZE)
    else:
        left.plot([], label=_name_of_line(metric), **lines[0].look, **shape)
    _draw_losses(left, lines, joined)
    if len(study.audits) == 1:
        (audit,) = study.audits.values()
        counting = audit["baselines"]
        scales.baselines(left, {"bigram": counting["bigram"], "n-gram": counting["ngram"]})
    left.set(title=f"NLL against {first.key}", ylabel=NLL)
    scales.name_ticks(left, names)

    # A script has no words to count, so with one seed its intervals would show only rounding.
    has_seeds = any(point.seeds > 1 for curve in curves for point in curve.values)
    with_bars = has_seeds or not study.sweep.script
    if first.ordered:
        _draw_step_gains(right, lines, names, first.eps, with_bars)
    else:
        _draw_gaps_to_best(right, lines, names, metric, with_bars)
    if right.containers:
        counted = "seeds" if study.sweep.script else "seeds and of the validation words"
        interval = bars.gain_interval(len(values), first.ordered)
        style.footnote(right, f"Bars: {interval}.")
        style.explain(right, f"The intervals count the luck of the {counted}.")
    if study.sweep.script:
        left.set(title=legible(f"{metric.name} against {first.key}"), ylabel=legible(metric.name))
        right.set_ylabel(legible(f"difference in {metric.name}"))
    title = f"best {len(named)} of {len(lines)}" if len(named) < len(lines) else None
    for ax in (left, right):
        ax.set_xlabel(first.key)
        style.legend_below(ax, 3, title)
    return figure


def _lines(
    curves: Sequence[Curve], values: list[Value], metric: Metric, palette: Palette
) -> list[_Line]:
    """Give the best curves their colours, in the order of their values, and make the rest grey."""
    best_first = sorted(curves, key=lambda curve: _lowest_loss(curve, metric))
    named = sorted(best_first[: len(COLOURS)], key=lambda curve: palette.places(curve.fixed))

    def positions(curve: Curve) -> Array:
        return np.array([values.index(point.value) for point in curve.values], float)

    lines = []
    looks = palette.looks([curve.fixed for curve in named])
    for place, (curve, look) in enumerate(zip(named, looks, strict=True)):
        x = positions(curve) + style.side_by_side(place, len(named))
        lines.append(_Line(curve, x, True, look | {"zorder": 3}))
    for curve in best_first[len(COLOURS) :]:
        grey = {"color": FAINT, "marker": ".", "zorder": 2}
        lines.append(_Line(curve, positions(curve), False, grey))
    return lines


def _name_of_line(metric: Metric) -> str:
    return "validation" if metric == VALIDATION_LOSS else legible(metric.name)


def _lowest_loss(curve: Curve, metric: Metric) -> float:
    scores = [point.val_nll for point in curve.values if point.val_nll is not None]
    return min(map(metric.to_loss, scores), default=np.inf)


def _draw_marks(
    ax: Axes, line: _Line, x: Array, y: Array, sizes: Any, joined: bool = False
) -> None:
    ax.plot(x, y, linestyle="-" if joined else "", linewidth=1.2, ms=MARKER_SIZE, **line.look)
    if line.is_named:
        style.error_bars(ax, x, y, sizes, line.look["color"])


def _draw_losses(ax: Axes, lines: list[_Line], joined: bool) -> None:
    train_format = "--" if joined else "_"
    seeds = []
    for line in lines:
        val_nll = line.numbers("val_nll")
        _draw_marks(ax, line, line.x, val_nll, line.curve.deviations, joined)
        if not line.is_named:
            continue
        seeds += [point.seeds for point in line.curve.values if point.seeds]
        colour = line.look["color"]
        ax.plot(line.x, line.numbers("train_nll"), train_format, color=colour, lw=1, alpha=0.7)
        if line.curve.plateau is not None:
            index = [point.value for point in line.curve.values].index(line.curve.plateau)
            ax.plot(line.x[index], val_nll[index], "o", mfc="none", color=colour, ms=14, mew=0.7)
    if seeds:
        style.footnote(ax, bars.spread_in_words(seeds))

    # An empty plot adds an entry to the legend.
    if any(np.isfinite(line.numbers("train_nll")).any() for line in lines):
        ax.plot([], train_format, color=INK, linewidth=1, label="train")
    if any(line.curve.plateau is not None for line in lines):
        ax.plot([], "o", color=INK, mfc="none", markersize=9, label="plateau")


def _draw_step_gains(
    ax: Axes, lines: list[_Line], names: list[str], eps: float, with_bars: bool
) -> None:
    for line in lines:
        gains = line.numbers("step_gain")[1:]  # No step leads to the first value.
        below = gains - np.array(line.curve.step_lows, float)[1:]
        above = line.numbers("step_margin")[1:]
        _draw_marks(ax, line, line.x[1:] - 1, gains, [below, above] if with_bars else [])
    ax.axhline(0, color=INK, linewidth=0.8)
    scales.named_level(ax, eps, f"ε = {eps:g}")
    ax.set(title="What each step gains", ylabel="validation gain (nats)")
    scales.name_ticks(ax, [f"{smaller}→{larger}" for smaller, larger in pairwise(names)])


def _draw_gaps_to_best(
    ax: Axes, lines: list[_Line], names: list[str], metric: Metric, with_bars: bool
) -> None:
    for line in lines:
        gaps = metric.to_loss(line.numbers("val_nll")) - _lowest_loss(line.curve, metric)
        margins = line.numbers("gain_high") - line.numbers("gain")
        _draw_marks(ax, line, line.x, gaps, margins if with_bars else [])
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.set(title="How far behind the best", ylabel="difference (nats)")
    scales.name_ticks(ax, names)
