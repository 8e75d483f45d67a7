"""A forecast's curve beyond the runs, and the runs of another project's table."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import FAINT, INK, colour, legible, styled
from lmexp.stats.recommendation import Candidate, folded, without
from lmexp.studies.table import Table
from lmexp.studies.trends import Scale
from lmexp.terminal import label, literal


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


@styled
def table_by_key(table: Table, choice: Candidate) -> Figure:
    """A line joins the configurations that differ in that key alone, each at its best rate."""
    figure, axes = style.panels(len(choice.values))
    for ax, key, name in zip(axes, choice.values, table.keys, strict=True):
        options = table.options if key == "lr" else table.evidence.candidates
        values = list(dict.fromkeys(option.values[key] for option in options))
        numeric = all(isinstance(value, int | float) for value in values)
        place = {v: float(v or 0) if numeric else i for i, v in enumerate(values)}
        for rank, line in enumerate(folded(sorted(options, key=Candidate.total), key, "lr")):
            x, y = np.array(sorted((place[c.values[key]], table.score(c)) for c in line)).T
            others = legible(label(without(line[0].values, key, "lr"))) * (len(line) > 1)
            shade = colour(rank) if len(line) > 1 else FAINT
            ax.plot(x, y, "o-" if numeric else "o", c=shade, label=others * (shade != FAINT))
        style.star(ax, place[choice.values[key]], table.score(choice), "recommended")
        if numeric:
            style.log_scale(ax.xaxis, max(min(place.values()), 0) or np.inf, max(place.values()))
        else:
            style.name_ticks(ax, [*map(literal, values)])
        ax.set(title=legible(f"Against {name}"), xlabel=legible(name))
        ax.set_ylabel(legible(table.metric or ""))
        style.legend_below(ax, 3)
    return figure
