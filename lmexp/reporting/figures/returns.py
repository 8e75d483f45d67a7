"""What sizes buy: the gain of each step of a key, a grid of two keys, and a forecast."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting.figures import style
from lmexp.reporting.figures.losses import Cloud
from lmexp.reporting.figures.style import COLOURS, INK, NLL, colour, legible, styled
from lmexp.reporting.plateaus import Curve
from lmexp.studies.study import Study
from lmexp.studies.trends import Scale
from lmexp.terminal import LmexpError, label, literal


@styled
def plateau(study: Study, curves: Sequence[Curve]) -> Figure:
    figure, (left, right) = style.panels(2)
    first = curves[0]
    values = list(dict.fromkeys(point.value for curve in curves for point in curve.values))
    names = [literal(value) for value in values]
    joined = all(type(value) in (int, float) for value in values)
    if len(curves) > len(COLOURS):  # the colours go to the best
        curves = sorted(curves, key=lambda c: min(p.val_nll or np.inf for p in c.values))
    for rank, curve in enumerate(curves):
        points = pd.DataFrame(map(vars, curve.values))
        numbers = points.drop(columns=["value", "verdict", "gain_at", "tuned"]).astype(float)
        x = np.array([values.index(point.value) for point in curve.values], float)
        x += 0.05 * (rank - (len(curves) - 1) / 2) * (len(curves) <= len(COLOURS))
        look: Any = {"color": colour(rank), "zorder": 3 - rank / len(curves), "markersize": 5}
        bars: Any = look | {"capsize": 2, "fmt": "o"}
        name = legible(label(curve.fixed)) if len(curves) > 1 else "validation"
        named = rank < len(COLOURS)
        line = {"fmt": "o-" if joined else "o", "label": name if named else None}
        left.errorbar(x, numbers.val_nll, numbers.val_margin, **bars | line)
        if named:
            left.plot(x, numbers.train_nll, "--" if joined else "_", linewidth=1, alpha=0.7, **look)
        if curve.plateau is not None and named:
            at = [point.value for point in curve.values].index(curve.plateau)
            left.plot(x[at], numbers.val_nll[at], "o", mfc="none", color=colour(rank), ms=13)
        if first.ordered:
            right.errorbar(x[1:] - 1, numbers.step_gain[1:], numbers.step_margin[1:], **bars)
        else:
            behind = numbers.val_nll - numbers.val_nll.min()
            right.errorbar(x, behind, numbers.gain_high - numbers.gain, **bars)

    left.plot([], "--" if joined else "_", color=INK, linewidth=1, label="train")
    if any(curve.plateau is not None for curve in curves):
        left.plot([], "o", color=INK, mfc="none", markersize=9, label="plateau")
    if len(study.audits) == 1:
        (audit,) = study.audits.values()
        style.level(left, audit["baselines"]["bigram"], "bigram")
        style.level(left, audit["baselines"]["ngram"], "n-gram")
    style.legend_below(left, 3 if len(label(first.fixed)) < 18 else 2)
    left.set(title=f"NLL against {first.key}", xlabel=first.key, ylabel=NLL)
    style.name_ticks(left, names)
    right.axhline(0, color=INK, linewidth=0.8)
    if first.ordered:
        style.level(right, first.eps, f"ε = {first.eps:g}")
        right.set(title="What each step gains", xlabel=first.key, ylabel="validation gain (nats)")
        style.name_ticks(right, [f"{a}→{b}" for a, b in pairwise(names)])
    else:
        right.set(title="How far behind the best", xlabel=first.key, ylabel="difference (nats)")
        style.name_ticks(right, names)
    return figure


@styled
def heatmaps(cloud: Cloud, rows: str, columns: str, eps: float) -> Figure:
    """The best configuration in each cell. One overfits if its gain over some smaller model is
    worthwhile on the training words and not on validation."""
    if not {rows, columns} <= {*cloud.keys}:
        raise LmexpError(f"The sweep does not vary both {rows} and {columns}. Name two keys.")
    found = []
    for p in (p for p in cloud.points if {rows, columns} <= p.values.keys()):
        seen = fmean(run.metrics.train_nll or 0 for run in p.runs)
        found.append(p.values | {"val_nll": p.nll, "train": seen, "gap": p.nll - seen})
    cells = pd.DataFrame(found).sort_values("val_nll").drop_duplicates([rows, columns])
    # [cell, other cell]: how much larger its figure is than the other's
    taller, wider, train, val = (
        np.subtract.outer(*[cells[k].to_numpy()] * 2) for k in (rows, columns, "train", "val_nll")
    )
    cells["overfits"] = ((taller >= 0) & (wider >= 0) & (train < -eps) & (val > -eps)).sum(1) > 0
    cells = cells.set_index([rows, columns])
    over = cells.overfits.unstack(fill_value=False).to_numpy(bool)
    figure, axes = style.panels(2)
    titles = {"val_nll": "Validation NLL", "gap": "Validation minus train NLL"}
    look = {"fmt": ".3f", "linewidths": 0.5, "annot_kws": {"size": 9}, "cbar_kws": {"label": NLL}}
    for ax, (name, title), shades in zip(axes, titles.items(), ("mako_r", "rocket_r"), strict=True):
        table = cells[name].unstack()
        sns.heatmap(table, ax=ax, cmap=shades, annot=max(table.shape) <= 7, **look)
        ax.invert_yaxis()
        ax.tick_params("y", rotation=0)
        ax.set_title(title)
        _outline(ax, over)
    return figure


def _outline(ax: Axes, inside: np.ndarray) -> None:
    """Draw every cell edge that parts an overfitting model from one that is not."""
    padded = np.pad(inside, 1)
    row, x = np.nonzero(padded[1:-1, 1:] != padded[1:-1, :-1])
    y, column = np.nonzero(padded[1:, 1:-1] != padded[:-1, 1:-1])
    for shade, width in (("white", 5.5), (COLOURS[4], 3)):
        look = {"colors": shade, "linewidths": width, "capstyle": "projecting", "clip_on": False}
        ax.vlines(x, row, row + 1, **look)  # type: ignore[arg-type]
        ax.hlines(y, column, column + 1, **look)  # type: ignore[arg-type]
    name = "the models inside overfit" if inside.any() else "no model here overfits"
    ax.plot([], color=COLOURS[4], linewidth=3 * inside.any(), label=name)
    style.legend_below(ax, 1)


@styled
def forecasts(scales: Sequence[Scale]) -> Figure:
    figure, axes = style.panels(len(scales))
    for ax, scale in zip(axes, scales, strict=True):
        (key,), trend, sign = scale.at, scale.trend, scale.sign
        sizes, order = trend.sizes[:, 0], trend.sizes[:, 0].argsort()
        beyond = np.geomspace(sizes.max(), scale.target[0], 12)
        value, low, high = sign * np.array([trend.predict(size) for size in beyond[:, None]]).T
        ax.plot(sizes[order], sign * trend.losses[order], "o-", color=colour(0), label="trained")
        ax.plot(beyond, value, "--", color=colour(1), label="forecast")
        ax.fill_between(beyond, low, high, fc=colour(1), alpha=0.2, label="90% interval")
        ax.plot(sizes[trend.kept_back], sign * trend.tests, "x", color=INK, ms=8, label="self-test")
        style.log_scale(ax.xaxis, sizes.min(), beyond[-1], units=beyond[-1] > 1000)
        ax.set(title=legible(f"What more {key} would buy"), xlabel=legible(key))
        ax.set_ylabel(legible(scale.metric))
        style.legend_below(ax, 4)
    return figure
