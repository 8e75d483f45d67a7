"""The figures that show an answer: the loss against each key, against cost, and over a series."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import COLOURS, FAINT, INK, LOSS, colour, legible, styled
from lmexp.settings.spec import Flat, Value
from lmexp.stats.plateau import TUNED
from lmexp.stats.recommendation import Candidate, without
from lmexp.store.records import Run, Series, Stage
from lmexp.studies.study import Study, answer, trained
from lmexp.studies.table import Table
from lmexp.terminal import LmexpError, label, literal

MAX_NAMED = 12  # values of a key; more are placed on a scale
COSTS = {"n_params": "parameters", "flops": "training compute (FLOP)"}


@dataclass
class Point:
    """One configuration."""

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
    points, tuned = [], studies[0].sweep.kind == "tune"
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
        later = study.sweep.kind == "tune" and study.stage == "grid"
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
    return Cloud(points, [*choice.values], metric=table.metric or "", sign=table.sign)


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
