"""The figures that show an answer: the loss against keys and cost, what each size buys, and a
series."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.errors import LmexpError
from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import COLOURS, FAINT, INK, LOSS, NLL, colour, legible, styled
from lmexp.reporting.plateau import Curve
from lmexp.settings.values import Flat, Value
from lmexp.stats import Candidate, without
from lmexp.stats.rates import TUNED
from lmexp.store import Run, Series, Stage, SweepKind
from lmexp.studies import Study, Table, answer, trained
from lmexp.studies.trends import Extrapolation
from lmexp.wording import label, literal

MAX_NAMED = 12  # values of a key; more are placed on a scale
COSTS = {"n_params": "parameters", "flops": "training compute (FLOP)"}


@dataclass
class Point:
    values: Flat
    scores: list[float]
    recommended: bool
    runs: Sequence[Run] = ()
    sweep: str = ""  # its name, if it is one of several

    @property
    def nll(self) -> float:
        return fmean(self.scores)


@dataclass
class Cloud:
    """The configurations of a table, or of sweeps that share their validation words."""

    points: list[Point]
    keys: list[str]  # those that vary
    trials: bool = False  # which form no lines
    ngram: float | None = None
    metric: str = LOSS
    sign: int = 1


def of_sweeps(studies: Sequence[Study], eps: float | None = None) -> Cloud:
    points, tuned = [], studies[0].sweep.kind == SweepKind.TUNE
    keys = [*dict.fromkeys(key for study in studies for key in study.questions)]
    for study in studies:
        if len({run.scored_on for run in study.trained or [study.best()]}) > 1:
            raise LmexpError(
                f"Sweep {study.sweep.id} uses several word lists or splits, which cannot share a "
                "figure. `lmexp report` draws each of them."
            )
        namesakes = sum(other.sweep.name == study.sweep.name for other in studies)
        name = (study.sweep.id if namesakes > 1 else study.sweep.name) * (len(studies) > 1)
        found = answer(study, eps)
        later = study.sweep.kind == SweepKind.TUNE and study.stage == "grid"
        stages: list[Stage] = ["probe", "longer", "final"] if later else []
        for stage in map(study.at, [study.stage, *stages]):
            deciding = not stages or stage.stage == found.study.stage
            for values, entries in stage.configurations:
                if runs := trained(entries):
                    own = {k: v for k, v in (runs[0].settings | values).items() if k in keys}
                    chosen = deciding and values == found.ranking.choice.values
                    points.append(Point(own, [run.val_nll for run in runs], chosen, runs, name))
    keys = [key for key in keys if len({p.values[key] for p in points if key in p.values}) > 1]
    ngram = next((audit["baselines"]["ngram"] for audit in studies[0].audits.values()), None)
    return Cloud(points, keys, tuned, ngram)


def of_table(table: Table, choice: Candidate) -> Cloud:
    points = []
    for option in table.options:
        scores = [table.sign * float(score) for (score,) in option.losses.values()]
        points.append(Point(option.values, scores, option.values == choice.values))
    return Cloud(points, [*choice.values], metric=table.metric, sign=table.sign)


def _lines(cloud: Cloud, key: str) -> dict[str, dict[Value, Point]]:
    """The best at each value: for each combination of the other keys if they are few, so that a
    crossing shows, and else for each model."""
    held = [other for other in cloud.keys if other not in (key, *TUNED)]
    if len({label(without(p.values, key, *TUNED)) for p in cloud.points}) > len(COLOURS):
        held = [other for other in held if other == "model"]
    lines: dict[str, dict[Value, Point]] = {}
    for p in sorted(cloud.points, key=lambda p: -cloud.sign * p.nll):
        if key in p.values and not cloud.trials:
            name = p.sweep or label({other: p.values[other] for other in held if other in p.values})
            lines.setdefault(name, {})[p.values[key]] = p
    return dict(sorted(lines.items()))


def _finish(ax: Axes, cloud: Cloud, places: list[tuple[float, Point]], name: str) -> None:
    ax.plot(*zip(*((x, p.nll) for x, p in places), strict=True), ".", color=FAINT, zorder=1)
    chosen = np.reshape([(x, p.nll) for x, p in places if p.recommended], (-1, 2)).T
    ax.plot(*chosen, "*", color=INK, mfc="gold", markersize=15, zorder=5, label="recommended")
    if cloud.trials and len(places) > 12:  # the worst would flatten the rest
        low, high = np.quantile([p.nll for _, p in places], [0, 0.85])
        ax.set_ylim(low - 0.08 * (high - low) - 1e-3, high + 0.1 * (high - low) + 1e-3)
    low, high = ax.get_ylim()
    if cloud.ngram and low - 3 * (high - low) < cloud.ngram < high + 3 * (high - low):
        margin = 0.06 * (max(high, cloud.ngram) - min(low, cloud.ngram))
        ax.set_ylim(min(low, cloud.ngram - margin), max(high, cloud.ngram + margin))
        ax.axhline(cloud.ngram, color="#777777", linewidth=1, linestyle=":", label="n-gram")
    title = f"{'Loss' if cloud.metric == LOSS else cloud.metric} against {name.partition(' (')[0]}"
    ax.set(title=legible(title), xlabel=legible(name), ylabel=legible(cloud.metric))
    style.legend_below(ax, 3)


@styled
def by_key(cloud: Cloud) -> Figure:
    figure, axes = style.panels(len(cloud.keys))
    for ax, key in zip(axes, cloud.keys, strict=True):
        having = [p for p in cloud.points if key in p.values]
        values: list[Any] = list(dict.fromkeys(p.values[key] for p in having))
        numeric = all(type(value) in (int, float) for value in values)
        place = {value: i for i, value in enumerate(sorted(values) if numeric else values)}
        if numeric and (len(values) > MAX_NAMED or cloud.trials or key == "lr"):
            place = {value: value for value in values}
            style.log_scale(ax.xaxis, max(min(values), 0) or np.inf, max(values))
        else:
            style.name_ticks(ax, [*map(literal, place)])
        for rank, (name, line) in enumerate(_lines(cloud, key).items()):
            rows = [(place[v], p.nll, min(p.scores), max(p.scores)) for v, p in line.items()]
            x, y, low, high = np.array(sorted(rows)).T
            ax.plot(x, y, "o-" if numeric else "o", color=colour(rank), label=legible(name))
            ax.vlines(x, low, high, color=colour(rank))
        _finish(ax, cloud, [(place[p.values[key]], p) for p in having], key)
    return figure


@styled
def frontier(cloud: Cloud) -> Figure:
    figure, axes = style.panels(2)
    names = [p.sweep or str(p.values.get("model", "best for its cost")) for p in cloud.points]
    for ax, (cost, title) in zip(axes, COSTS.items(), strict=True):
        places = [(getattr(p.runs[0], cost), p) for p in cloud.points]
        for rank, name in enumerate(dict.fromkeys(names)):
            own = [(x, p.nll) for (x, p), its in zip(places, names, strict=True) if its == name]
            x, y = np.array(sorted(own), float).T
            best = y == np.minimum.accumulate(y)
            ax.plot(x[best], y[best], "o-", color=colour(rank), markersize=5, label=legible(name))
        style.log_scale(ax.xaxis, min(x for x, _ in places), max(x for x, _ in places), units=True)
        _finish(ax, cloud, places, title)
    return figure


@styled
def staircase(series: Series) -> Figure:
    """The champions as steps, and each challenger where its gain puts it."""
    figure, (ax,) = style.panels(1)
    steps, shades = list[float](), {"better": 2, "first": 2, "worse": 1, "same": 0, "undecided": 4}
    for place, found in enumerate(series.challenges, 1):
        level = steps[-1] if steps and not math.isnan(steps[-1]) else found.val_nll or math.nan
        y, margin = level - (found.gain or 0), (found.gain_high or 0) - (found.gain or 0)
        mark = "x" if found.gain is None and not found.crowned else "o"
        named = found.outcome not in ax.get_legend_handles_labels()[1]
        look: Any = {"color": colour(shades[found.outcome]), "label": found.outcome * named or None}
        ax.errorbar(place, y, margin, fmt=mark, capsize=2, **look)
        steps.append(y if found.crowned else steps[-1] if steps else math.nan)
    ax.step(range(1, len(steps) + 1), steps, where="post", color=INK, zorder=1, label="champion")
    ax.locator_params("x", integer=True)
    ax.set(title=legible(f"The series {series.name}"), xlabel="challenge", ylabel=LOSS)
    style.legend_below(ax, 6)
    return figure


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
def forecasts(scales: Sequence[Extrapolation]) -> Figure:
    figure, axes = style.panels(len(scales))
    for ax, scale in zip(axes, scales, strict=True):
        (key,), trend, score = scale.at, scale.trend, scale.metric.to_score
        sizes, order = trend.sizes[:, 0], trend.sizes[:, 0].argsort()
        beyond = np.geomspace(sizes.max(), scale.target[0], 12)
        value, low, high = score(np.array([trend.predict(size) for size in beyond[:, None]]).T)
        ax.plot(sizes[order], score(trend.losses[order]), "o-", color=colour(0), label="trained")
        ax.plot(beyond, value, "--", color=colour(1), label="forecast")
        ax.fill_between(beyond, low, high, fc=colour(1), alpha=0.2, label="90% interval")
        ax.plot(sizes[trend.kept_back], score(trend.tests), "x", color=INK, ms=8, label="self-test")
        style.log_scale(ax.xaxis, sizes.min(), beyond[-1], units=beyond[-1] > 1000)
        ax.set(title=legible(f"What more {key} would buy"), xlabel=legible(key))
        ax.set_ylabel(legible(scale.metric.name))
        style.legend_below(ax, 4)
    return figure
