"""Where returns on one key diminish: the loss at each value, and what each step gains."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.data.dataset import Array
from lmexp.reporting.curve import Curve
from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import COLOURS, INK, NLL, colour, legible, styled
from lmexp.settings.values import Value
from lmexp.stats.metric import VALIDATION_LOSS, Metric
from lmexp.studies import Study
from lmexp.wording import label, literal


@dataclass
class _Line:
    """A curve, with where and how it is drawn."""

    curve: Curve
    x: Array
    name: str | None  # None for a grey line, which is not in the legend
    look: dict[str, Any]

    def numbers(self, field: str) -> Array:
        """Return one field of each of the curve's points, with NaN where it has none."""
        return np.array([getattr(point, field) for point in self.curve.values], float)


@styled
def plateau(study: Study, curves: Sequence[Curve]) -> Figure:
    figure, (left, right) = style.panels(2)
    first = curves[0]
    values = list(dict.fromkeys(point.value for curve in curves for point in curve.values))
    names = [literal(value) for value in values]
    metric = study.metric
    lines = _lines(curves, values, metric)

    _draw_losses(left, lines, joined=all(type(value) in (int, float) for value in values))
    if len(study.audits) == 1:
        (audit,) = study.audits.values()
        style.named_level(left, audit["baselines"]["bigram"], "bigram")
        style.named_level(left, audit["baselines"]["ngram"], "n-gram")
    style.legend_below(left, 3 if len(label(first.fixed)) < 18 else 2)
    left.set(title=f"NLL against {first.key}", ylabel=NLL)
    style.name_ticks(left, names)

    if first.ordered:
        _draw_step_gains(right, lines, names, first.eps)
    else:
        _draw_gaps_to_best(right, lines, names, metric)
    if study.sweep.script:
        left.set(title=legible(f"{metric.name} against {first.key}"), ylabel=legible(metric.name))
        right.set_ylabel(legible(f"difference in {metric.name}"))
    for ax in (left, right):
        ax.set_xlabel(first.key)
    return figure


def _lines(curves: Sequence[Curve], values: list[Value], metric: Metric) -> list[_Line]:
    all_coloured = len(curves) <= len(COLOURS)
    if not all_coloured:  # The colours go to the best.
        curves = sorted(curves, key=lambda curve: _lowest_loss(curve, metric))
    lines = []
    for rank, curve in enumerate(curves):
        x = np.array([values.index(point.value) for point in curve.values], float)
        if all_coloured:  # Side by side, their error bars do not hide each other.
            x += 0.05 * (rank - (len(curves) - 1) / 2)
        name = legible(label(curve.fixed)) if len(curves) > 1 else _name_of_line(metric)
        look = {"color": colour(rank), "zorder": 3 - rank / len(curves), "markersize": 5}
        lines.append(_Line(curve, x, name if style.has_colour(rank) else None, look))
    return lines


def _name_of_line(metric: Metric) -> str:
    return "validation" if metric == VALIDATION_LOSS else legible(metric.name)


def _lowest_loss(curve: Curve, metric: Metric) -> float:
    scores = [point.val_nll for point in curve.values if point.val_nll is not None]
    return min(map(metric.to_loss, scores), default=np.inf)


def _draw_losses(ax: Axes, lines: list[_Line], joined: bool) -> None:
    val_format = "o-" if joined else "o"
    train_format = "--" if joined else "_"
    for line in lines:
        val_nll = line.numbers("val_nll")
        margin = line.numbers("val_margin")
        ax.errorbar(
            line.x, val_nll, margin, fmt=val_format, capsize=2, label=line.name, **line.look
        )
        if line.name is None:
            continue
        train_nll = line.numbers("train_nll")
        ax.plot(line.x, train_nll, train_format, linewidth=1, alpha=0.7, **line.look)
        if line.curve.plateau is not None:
            index = [point.value for point in line.curve.values].index(line.curve.plateau)
            ax.plot(line.x[index], val_nll[index], "o", mfc="none", color=line.look["color"], ms=13)

    # An empty plot adds an entry to the legend.
    if any(np.isfinite(line.numbers("train_nll")).any() for line in lines):
        ax.plot([], train_format, color=INK, linewidth=1, label="train")
    if any(line.curve.plateau is not None for line in lines):
        ax.plot([], "o", color=INK, mfc="none", markersize=9, label="plateau")


def _draw_step_gains(ax: Axes, lines: list[_Line], names: list[str], eps: float) -> None:
    for line in lines:
        gains = line.numbers("step_gain")[1:]  # No step leads to the first value.
        margins = line.numbers("step_margin")[1:]
        ax.errorbar(line.x[1:] - 1, gains, margins, fmt="o", capsize=2, **line.look)
    ax.axhline(0, color=INK, linewidth=0.8)
    style.named_level(ax, eps, f"ε = {eps:g}")
    ax.set(title="What each step gains", ylabel="validation gain (nats)")
    style.name_ticks(ax, [f"{smaller}→{larger}" for smaller, larger in pairwise(names)])


def _draw_gaps_to_best(ax: Axes, lines: list[_Line], names: list[str], metric: Metric) -> None:
    for line in lines:
        gaps = metric.to_loss(line.numbers("val_nll")) - _lowest_loss(line.curve, metric)
        margins = line.numbers("gain_high") - line.numbers("gain")
        ax.errorbar(line.x, gaps, margins, fmt="o", capsize=2, **line.look)
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.set(title="How far behind the best", ylabel="difference (nats)")
    style.name_ticks(ax, names)
