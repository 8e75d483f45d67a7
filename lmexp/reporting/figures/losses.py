"""The figures that show an answer: loss against each key, and against cost. Each takes several
sweeps on the same validation words, and draws them over each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.reporting import frames
from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import FAINT, INK, LOSS, colour, legible, styled
from lmexp.settings.spec import Flat, Value
from lmexp.store.records import Run, Series, Stage
from lmexp.studies.curves import TUNED
from lmexp.studies.study import Study, answer, names_data, trained
from lmexp.terminal import label, literal

MAX_NAMED = 12  # values of a key; more are placed on a scale
COSTS = {"n_params": "parameters", "flops": "training compute (FLOP)"}


@dataclass
class Point:
    """One configuration."""

    settings: Flat
    runs: list[Run]
    recommended: bool

    @property
    def nll(self) -> float:
        return fmean(run.val_nll for run in self.runs)


def points(study: Study, eps: float | None = None) -> list[Point]:
    frames.check_one_list(study)
    found = answer(study, eps)
    tuned = study.sweep.kind == "tune"
    stages: tuple[Stage, ...] = ("grid", "probe", "longer", "final") if tuned else ("grid",)
    deciding = found.study.stage if tuned else "grid"
    chosen = deciding, found.ranking.choice.values
    return [
        Point(runs[0].settings | values, runs, (stage, values) == chosen)
        for stage in stages
        for values, entries in study.at(stage).configurations
        if (runs := trained(entries))
    ]


def keys_of(studies: Sequence[Study]) -> list[str]:
    return [
        key
        for key in dict.fromkeys(key for study in studies for key in study.keys)
        if not names_data(key)
        and len({e.values[key] for s in studies for e in s.entries if key in e.values}) > 1
        and any(key in e.values and trained([e]) for s in studies for e in s.entries)
    ]


def _line(study: Study, found: list[Point], key: str) -> list[Point]:
    """The best at each value, with the other keys as recommended wherever the grid allows."""
    ours = next((p.settings for p in found if p.recommended), {})
    held = [k for k in study.keys if k != key and k not in TUNED and k in ours]
    near = [p for p in found if all(p.settings.get(k, ours[k]) == ours[k] for k in held)]
    if len({p.settings[key] for p in near}) < 2:
        near = found
    return list({p.settings[key]: p for p in sorted(near, key=lambda p: -p.nll)}.values())


def _finish(ax: Axes, studies: Sequence[Study], every: list[Point]) -> None:
    if studies[0].sweep.kind == "tune" and len(every) > 12:  # its worst would flatten the rest
        low, high = np.quantile([p.nll for p in every], [0, 0.85])
        ax.set_ylim(low - 0.08 * (high - low) - 1e-3, high + 0.1 * (high - low) + 1e-3)
    for audit in list(studies[0].audits.values())[:1]:
        counting, (low, high) = audit["baselines"]["ngram"], ax.get_ylim()
        if low - 3 * (high - low) < counting < high + 3 * (high - low):  # or it would flatten them
            margin = 0.06 * (max(high, counting) - min(low, counting))
            ax.set_ylim(min(low, counting - margin), max(high, counting + margin))
            ax.axhline(counting, color="#777777", linewidth=1, linestyle=":", label="n-gram")
    ax.plot([], "*", color=INK, mfc="gold", markersize=12, label="recommended")
    ax.set_ylabel(LOSS)
    style.legend_below(ax, 3)


def name_among(study: Study, studies: Sequence[Study]) -> str:
    namesakes = sum(other.sweep.name == study.sweep.name for other in studies)
    return legible(study.sweep.id if namesakes > 1 else study.sweep.name, 24)


def _by_rate(ax: Axes, study: Study, found: list[Point]) -> bool:
    """A line for each model, or each configuration if they are few, so that a crossing shows."""
    keys = [key for key in study.keys if key != "lr"]
    if len({label({k: p.settings.get(k) for k in keys}) for p in found}) > len(style.COLOURS):
        keys = [key for key in keys if key == "model"]
    if not keys or study.sweep.kind == "tune":
        return False
    lines: dict[str, dict[Value, Point]] = {}
    for p in sorted(found, key=lambda p: -p.nll):
        name = label({key: p.settings[key] for key in keys if key in p.settings})
        lines.setdefault(name, {})[p.settings["lr"]] = p
    for rank, (name, line) in enumerate(sorted(lines.items())):
        x, y = np.array(sorted((rate, p.nll) for rate, p in line.items()), float).T
        ax.plot(x, y, "o-", color=colour(rank), label=legible(name))
    for p in (p for p in found if p.recommended):
        style.star(ax, p.runs[0].number("lr"), p.nll)
    style.log_scale(ax.xaxis, *np.quantile([p.runs[0].number("lr") for p in found], [0, 1]))
    ax.set(title="Loss against lr", xlabel="lr")
    _finish(ax, [study], found)
    return True


@styled
def by_key(studies: Sequence[Study], eps: float | None = None) -> Figure:
    keys, found = keys_of(studies), [points(study, eps) for study in studies]
    figure, axes = style.panels(len(keys))
    for ax, key in zip(axes, keys, strict=True):
        having = [[p for p in some if key in p.settings] for some in found]
        values = list(dict.fromkeys(p.settings[key] for some in having for p in some))
        numeric = all(type(value) in (int, float) for value in values)
        place: dict[Value, float]
        if key == "lr" and numeric and len(studies) == 1 and _by_rate(ax, studies[0], having[0]):
            continue
        if numeric and (len(values) > MAX_NAMED or studies[0].sweep.kind == "tune"):
            place = {value: float(value or 0) for value in values}
            style.log_scale(ax.xaxis, min(place.values()) or np.inf, max(place.values()))
        else:
            values = sorted(values, key=lambda value: float(value or 0)) if numeric else values
            place = {value: i for i, value in enumerate(values)}
            style.name_ticks(ax, [literal(value) for value in values])
        for rank, (study, some) in enumerate(zip(studies, having, strict=True)):
            tuned, alone = study.sweep.kind == "tune", len(studies) == 1
            line = some if tuned else _line(study, some, key)
            line = sorted(line, key=lambda p: place[p.settings[key]])
            if alone and len(line) < len(some):
                x = [place[p.settings[key]] for p in some]
                ax.plot(x, [p.nll for p in some], ".", color=FAINT, label="other settings")
            look = "." if tuned else "o-" if numeric else "o"
            name = name_among(study, studies) if not alone else "a trial" if tuned else None
            x, y = [place[p.settings[key]] for p in line], [p.nll for p in line]
            ax.plot(x, y, look, color=colour(rank), label=name if line else None)
            for at, p in zip(x, line, strict=True):
                seeds = [run.val_nll for run in p.runs]
                ax.vlines(at, min(seeds), max(seeds), color=colour(rank))
            for p in (p for p in some if p.recommended):
                style.star(ax, place[p.settings[key]], p.nll)
        ax.set(title=f"Loss against {key}", xlabel=key)
        _finish(ax, studies, [p for some in having for p in some])
    return figure


@styled
def frontier(studies: Sequence[Study], eps: float | None = None) -> Figure:
    figure, axes = style.panels(2)
    series: dict[str, list[Point]] = {}
    for study in studies:
        for p in points(study, eps):
            name = str(p.settings["model"]) if "model" in study.keys else "best for its cost"
            name = name_among(study, studies) if len(studies) > 1 else name
            series.setdefault(name, []).append(p)
    every = [p for some in series.values() for p in some]
    for ax, (cost, name) in zip(axes, COSTS.items(), strict=True):
        for rank, (title, some) in enumerate(series.items()):
            x, y = np.array(sorted((getattr(p.runs[0], cost), p.nll) for p in some), float).T
            best = y == np.minimum.accumulate(y)
            ax.plot(x, y, ".", color=colour(rank) if len(series) > 1 else FAINT, alpha=0.5)
            ax.plot(x[best], y[best], "o-", color=colour(rank), markersize=5, label=legible(title))
        for p in (p for p in every if p.recommended):
            style.star(ax, getattr(p.runs[0], cost), p.nll)
        amounts = [getattr(p.runs[0], cost) for p in every]
        style.log_scale(ax.xaxis, min(amounts), max(amounts), units=True)
        ax.set(title=f"Loss against {name.partition(' (')[0]}", xlabel=name)
        _finish(ax, studies, every)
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
