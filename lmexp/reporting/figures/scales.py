"""The ranges and ticks of axes, and the levels that are marked on them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from lmexp.reporting.figures.style import GREY, INK, legible

MAX_NAMED_TICKS = 12
MOST_DECADES = 8  # that get a tick on a log axis
NEAR = 0.25  # A baseline may widen an axis by this share of its range.
_AXIS_CHARACTERS = 50  # how many fit along a panel's x axis


def log_scale(axis: Axis, low: float, high: float, units: bool = False) -> None:
    """Use a log axis if the range calls for one, with plain labels. `units` writes 12000 as 12k."""
    if low > 0 and high > 5 * low:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.set_major_locator(ticker.LogLocator(subs=_round_multiples(low, high)))
    axis.set_major_formatter(ticker.EngFormatter(sep="") if units else "{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def _round_multiples(low: float, high: float) -> tuple[int, ...]:
    """Return the multiples of each power of ten that have room for a tick."""
    return (1,) if high > 300 * low else (1, 2, 5)


def value_axis(ax: Axes, values: Iterable[float], units: bool = False) -> None:
    """Put a tick at each value on the x axis, or else round ticks that reach past both ends."""
    distinct = sorted(set(values))
    low, high = distinct[0], distinct[-1]
    log_scale(ax.xaxis, low, high, units)
    if _have_room(ax, distinct):
        ax.set_xticks(distinct)
    else:
        _tick_past(ax, low, high)


def _tick_past(ax: Axes, low: float, high: float) -> None:
    """Widen the x axis to the round ticks that enclose this range."""
    if ax.get_xscale() == "log":
        decades = np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        stride = math.ceil(len(decades) / MOST_DECADES)
        decades = np.arange(decades[0], decades[-1] + stride, stride)
        candidates = np.outer(10.0**decades, _round_multiples(low, high)).flatten()
    else:
        candidates = np.array(ax.xaxis.get_major_locator().tick_values(low, high))
    round_ticks = [float(f"{tick:.12g}") for tick in candidates]  # 0.1 must not be 0.0999...
    first = max((tick for tick in round_ticks if tick <= low), default=low)
    last = min((tick for tick in round_ticks if tick >= high), default=high)
    ax.update_datalim([(first, 0), (last, 0)], updatey=False)
    ax.autoscale(axis="x")
    ax.set_xticks([first, *(tick for tick in round_ticks if first < tick < last), last])


def _have_room(ax: Axes, values: list[float]) -> bool:
    """Say whether each of these ascending values can have a short label that touches no other."""
    if len(values) == 1:
        return True
    if len(values) > MAX_NAMED_TICKS:
        return False
    if any(float(f"{value:.3g}") != value for value in values):
        return False
    positions = np.log(values) if ax.get_xscale() == "log" else np.array(values)
    gaps = np.diff(positions) / np.ptp(positions) * _AXIS_CHARACTERS
    widths = np.array([len(text) for text in ax.xaxis.get_major_formatter().format_ticks(values)])
    return bool((gaps > (widths[:-1] + widths[1:]) / 2 + 1).all())


def name_ticks(ax: Axes, names: Sequence[str]) -> None:
    """Label positions 0, 1, 2... with as many of the names as fit, always the first and last."""
    longest = max(map(len, names))
    widths_needed = len(names) * (longest + 2) / _AXIS_CHARACTERS
    stride = 1 if len(names) <= MAX_NAMED_TICKS else math.ceil(widths_needed)
    last = len(names) - 1
    positions = np.linspace(0, last, last // stride + 1).round().astype(int)
    ax.set_xticks(positions, [legible(names[position], 16) for position in positions])
    if widths_needed > stride:
        ax.tick_params("x", labelsize=max(5.5, 10 / widths_needed))
    ax.set_xlim(-0.5, len(names) - 0.5)


def step_axis(ax: Axes) -> None:
    ax.set_xlabel("step")
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.locator_params("x", nbins=5, integer=True, steps=[1, 2, 2.5, 4, 5, 10])
    _tick_past(ax, 0, max(ax.dataLim.x1, 1))


def dotted_line(ax: Axes, y: float) -> None:
    ax.axhline(y, color=GREY, linewidth=1, linestyle=":")


def named_level(ax: Axes, y: float, name: str) -> None:
    """Draw a dotted line across the axes, with its name above its right end."""
    dotted_line(ax, y)
    ax.annotate(
        name,
        xy=(1, y),
        xycoords=ax.get_yaxis_transform(),
        xytext=(0, 2),
        textcoords="offset points",
        ha="right",
        fontsize=8.5,
    )


def baselines(ax: Axes, levels: Mapping[str, float]) -> None:
    """Draw each baseline that is near the runs, and write the others at the edge of the axes."""
    low, high = ax.get_ylim()
    span = high - low
    bottom, top = low, high
    below = []
    above = []
    for (name, level), dashes in zip(levels.items(), cycle([":", "-."])):
        text = f"{name} {level:.3f}"
        if level < low - NEAR * span:
            below.append(text)
        elif level > high + NEAR * span:
            above.append(text)
        else:
            ax.axhline(level, color=GREY, linewidth=1, linestyle=dashes, label=text)
            bottom = min(bottom, level - 0.04 * span)
            top = max(top, level + 0.04 * span)

    at_edge: dict[str, Any] = {"transform": ax.transAxes, "fontsize": 8.5, "color": INK}
    if below:
        ax.text(0.015, 0.015, f"↓ {', '.join(below)}", va="bottom", **at_edge)
        bottom -= 0.06 * span
    if above:
        ax.text(0.985, 0.985, f"↑ {', '.join(above)}", va="top", ha="right", **at_edge)
        top += 0.06 * span
    ax.set_ylim(bottom, top)
