"""What happened during training: learning curves, the range test and the layers' health."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lmexp.reporting import tables
from lmexp.reporting.figures import style
from lmexp.reporting.figures.losses import Cloud
from lmexp.reporting.figures.style import COLOURS, INK, NLL, colour, legible, styled
from lmexp.store.folder import Store
from lmexp.store.records import Run
from lmexp.studies.study import Study, grouped
from lmexp.terminal import LmexpError, label


@styled
def learning_curves(store: Store, cloud: Cloud) -> Figure:
    """Of each configuration of one sweep, or of the best of each of several."""
    named: dict[str, Sequence[Run]] = {}
    ranked = cloud.points[0].sweep or len(cloud.points) > len(COLOURS)
    for p in sorted(cloud.points, key=lambda p: p.nll) if ranked else cloud.points:
        name = f"run {p.runs[0].id[:8]}" if cloud.trials else p.sweep or label(p.values)
        named.setdefault(name or "validation", p.runs)
    history = pd.concat(tables.history_frame(store, v).assign(label=k) for k, v in named.items())
    curves = history.groupby(["label", "step"]).mean(numeric_only=True)
    logged = {"batch_loss": "Batch loss, smoothed"}
    logged |= {k: f"The loss's {legible(k[5:])}" for k in curves.columns if k.startswith("loss/")}
    figure, (left, *others) = style.panels(1 + len(logged))
    few = len(named) <= len(COLOURS)
    for rank, name in enumerate(named):
        curve, best = curves.loc[name], rank < len(COLOURS)
        look: Any = {"color": colour(rank), "zorder": 2 + best, "linewidth": 1.3 if best else 0.5}
        left.plot(curve.val_nll.dropna(), ".-", ms=3 * best, label=legible(name) * best, **look)
        left.plot(curve.train_nll.dropna(), "--", color=colour(rank), linewidth=0.8 * few)
        for ax, column in zip(others, logged, strict=True):
            ax.plot(curve[column], **look)
    left.plot([], "--", color=INK, linewidth=0.8, label="train" * few)
    style.legend_below(left, 3, None if few else f"best {len(COLOURS)} of {len(named)}")
    left.set(title="Loss during training", ylabel=NLL)
    style.step_axis(left)
    for ax, title in zip(others, logged.values(), strict=True):
        ax.set_title(title)
        style.step_axis(ax)
    return figure


@styled
def finder(study: Study) -> Figure:
    figure, (ax,) = style.panels(1)
    figure.set_size_inches(6.4, 4.8)
    tests = [entry for entry in study.entries if entry.run and entry.run.range_test]
    if not tests:
        raise LmexpError(f"Sweep {study.sweep.id} has no range test. Run one with task=lr_find.")
    history = tables.history_frame(study.store, [e.run for e in tests if e.run])
    for rank, (values, entries) in enumerate(grouped(tests, study.keys)):
        own = history[history.id.isin([entry.id for entry in entries])]
        curve = own.groupby("lr")[["loss", "loss_low", "loss_high"]].median()
        name = legible(label(values)) or "median of the repeats"
        rates = [rate for e in entries if e.run and (rate := e.run.metrics.suggested_lr)]
        shade, named = colour(rank), rank < len(COLOURS)
        if rates:
            rate = float(np.median(rates))
            name += f": lr={rate:.2g}"
            loss = np.interp(np.log(rate), np.log(curve.index), curve.loss)
            ax.plot(rate, loss, "v", color=shade, mec="white", markersize=10, zorder=4)
        ax.plot(curve.loss, color=shade, label=name if named else None, zorder=2 + named)
        if named:
            ax.fill_between(curve.index, curve.loss_low, curve.loss_high, fc=shade, alpha=0.2)
    if history.loss.notna().any():  # the climb to divergence would flatten all the rest
        low, start = history.loss.min(), history.groupby("id").loss.first().max()
        ax.set_ylim(low - 0.05, start + 0.2 * (start - low) + 0.05)
    style.log_scale(ax.xaxis, history.lr.min(), history.lr.max())
    style.legend_below(ax, 2)
    ax.set_title("Range test: middle half of the repeats shaded, ▼ suggested")
    ax.set(xlabel="learning rate", ylabel=f"training {NLL}")
    return figure


def save_finder(study: Study) -> str:
    name = f"figures/{study.sweep.id}.png"
    study.store.write(name, style.render(finder(study), "png"))
    return str(study.store.root / name)
