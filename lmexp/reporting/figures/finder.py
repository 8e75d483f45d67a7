"""The range test: the training loss as the learning rate rises."""

from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.errors import LmexpError
from lmexp.reporting import catalogue
from lmexp.reporting.figures import scales, style
from lmexp.reporting.figures.palette import Palette
from lmexp.reporting.figures.style import COLOURS, FAINT, INK, NLL, legible, styled
from lmexp.store import Run
from lmexp.studies import Study
from lmexp.studies.study import grouped
from lmexp.wording import label


@styled
def finder(study: Study, palette: Palette) -> Figure:
    tests = [entry for entry in study.entries if entry.run and entry.run.range_test]
    if not tests:
        raise LmexpError(f"Sweep {study.sweep.id} has no range test. Run one with task=lr_find.")
    history = catalogue.history_frame(study.store, [entry.run for entry in tests if entry.run])

    figure, (ax,) = style.panels(1)
    figure.set_size_inches(6.4, 4.8)
    groups = sorted(grouped(tests, study.keys), key=lambda group: palette.places(group[0]))
    looks = palette.looks([values for values, _ in groups[: len(COLOURS)]])
    for (values, entries), look in zip_longest(groups, looks):
        name = legible(label(values)) or "this model"
        runs = [entry.run for entry in entries if entry.run]
        _draw_configuration(ax, history, runs, name, look)

    if history.loss.notna().any():  # The climb to divergence would flatten all the rest.
        lowest = history.loss.min()
        start = history.groupby("id").loss.first().max()
        ax.set_ylim(lowest - 0.05, start + 0.2 * (start - lowest) + 0.05)
    scales.log_scale(ax.xaxis, history.lr.min(), history.lr.max())
    if len(groups) > len(looks):
        ax.plot([], color=FAINT, label="others")
    if any(entry.run and entry.run.metrics.suggested_lr for entry in tests):
        ax.plot([], "v", color=INK, label="suggested rate")
    style.legend_below(ax, 2)
    style.footnote(ax, "Median of the repeats, with the middle half of them shaded.")
    ax.set_title("Range test")
    ax.set(xlabel="learning rate", ylabel=f"training {NLL}")
    return figure


def _draw_configuration(
    ax: Axes, history: pd.DataFrame, runs: list[Run], name: str, look: dict[str, Any] | None
) -> None:
    """Draw the median curve of a configuration's seeds, and mark their median suggestion.

    One that has no `look` is grey, and is not in the legend.
    """
    colour = look["color"] if look else FAINT
    rows = history[history.id.isin([run.id for run in runs])]
    curve = rows.groupby("lr")[["loss", "loss_low", "loss_high"]].median()
    suggestions = [run.metrics.suggested_lr for run in runs if run.metrics.suggested_lr]
    if suggestions:
        rate = float(np.median(suggestions))
        name += f": lr={rate:.2g}"
        loss = np.interp(np.log(rate), np.log(curve.index), curve.loss)
        ax.plot(rate, loss, "v", color=colour, mec=INK, markersize=11, zorder=4)
    if look:
        ax.plot(curve.loss, label=name, zorder=3, markersize=3, markevery=0.12, **look)
        ax.fill_between(curve.index, curve.loss_low, curve.loss_high, fc=colour, alpha=0.2)
    else:
        ax.plot(curve.loss, color=colour, zorder=2)


def save_finder(study: Study) -> str:
    """Write the figure into the store, and return its path."""
    name = f"figures/{study.sweep.id}.png"
    study.store.write(name, style.render(finder(study, Palette.of([study])), "png"))
    return str(study.store.root / name)
