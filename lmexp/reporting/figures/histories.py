"""What happened during training: learning curves, the range test and the layers' health."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from lmexp.reporting import frames
from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import COLOURS, INK, NLL, colour, legible, styled
from lmexp.store.records import Run
from lmexp.studies.study import Study, grouped
from lmexp.terminal import LmexpError, label

_HEALTH = {
    "saturated": ("Saturated tanh units", "share of outputs"),
    "dead": ("Dead units", "share of units"),
    "grad_norm": ("Gradient norm", "norm of the weights' gradient"),
    "update_ratio": ("Update-to-weight ratio", "norm of one step / norm of the weights"),
}


@styled
def learning_curves(studies: Sequence[Study]) -> Figure:
    """Of each configuration of one sweep, or of the best of each of several."""
    means = frames.configurations(studies[0])
    if len(studies) > 1:
        each = [frames.configurations(s).nsmallest(1, "val_nll") for s in studies]
        means = pd.concat(each).assign(label=[study.sweep.id for study in studies])
    if len(means) > len(COLOURS):
        means = means.sort_values("val_nll")
    runs = {run.id: run for study in studies for run in study.trained}
    history = pd.concat(
        frames.history_frame(studies[0].store, [runs[i] for i in ids]).assign(label=name)
        for name, ids in zip(means.label, means.ids, strict=True)
    )
    curves = history.groupby(["label", "step"]).mean(numeric_only=True)
    logged = {"batch_loss": "Batch loss, smoothed"}
    logged |= {k: f"The loss's {legible(k[5:])}" for k in curves.columns if k.startswith("loss/")}
    figure, (left, *others) = style.panels(1 + len(logged))
    for rank, name in enumerate(means.label):
        curve, named = curves.loc[name], rank < len(COLOURS)
        look: dict[str, Any] = {"color": colour(rank), "zorder": 2 + named}
        look["linewidth"] = 1.3 if named else 0.5
        shown = None if not named else legible(name) if len(means) > 1 else "validation"
        left.plot(curve.val_nll.dropna(), ".-" if named else "-", ms=3, label=shown, **look)
        if len(means) <= len(COLOURS):
            left.plot(curve.train_nll.dropna(), "--", color=colour(rank), linewidth=0.8)
        for ax, column in zip(others, logged, strict=True):
            ax.plot(curve[column], **look)
    if len(means) <= len(COLOURS):
        left.plot([], "--", color=INK, linewidth=0.8, label="train")
    some = f"best {len(COLOURS)} of {len(means)}" if len(means) > len(COLOURS) else None
    style.legend_below(left, 3, some)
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
    history = frames.history_frame(study.store, [e.run for e in tests if e.run])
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


def with_diagnostics(study: Study) -> list[Run]:
    families = {run.settings["model"]: run for run in study.trained}
    logged = {k for k, run in families.items() if "grad_norm_1" in study.store.history(run)[-1]}
    return [run for run in study.trained if run.settings["model"] in logged]


@styled
def diagnostics(study: Study) -> Figure:
    """For each activation, its best run among the deepest."""
    study.best()
    if not (probed := with_diagnostics(study)):
        raise LmexpError(f"No model of sweep {study.sweep.id} logs its layers. The MLP does.")
    ranked = sorted(probed, key=lambda run: (run.number("n_layers"), -run.val_nll))
    runs = {run.settings["activation"]: run for run in ranked}
    wide = frames.history_frame(study.store, list(runs.values())).dropna(subset="val_nll")
    wide["activation"] = wide.id.map({run.id: name for name, run in runs.items()})
    layered = wide.filter(regex=r"^[a-z_]+_\d+$").columns.tolist()
    long = wide.melt(["activation", "step"], layered).dropna()
    long[["kind", "layer"]] = long.variable.str.rsplit("_", n=1, expand=True)
    kinds = [kind for kind in _HEALTH if (long.kind == kind).any()]
    figure, axes = style.panels(len(kinds))
    hue, dashes = ("activation", "layer") if len(runs) > 1 else ("layer", None)
    names = list(pd.unique(long[hue]))
    look: Any = {"hue": hue, "style": dashes, "marker": ".", "legend": 1 < len(names) <= 12}
    look["palette"] = dict(zip(names, style.shades(len(names)), strict=True))
    for ax, kind in zip(axes, kinds, strict=True):
        some = long[long.kind == kind]
        sns.lineplot(some, x="step", y="value", ax=ax, **look)
        if kind in ("saturated", "dead"):
            ax.set_ylim(-0.002, max(0.05, 1.15 * some.value.max()))
        elif (positive := some.value[some.value > 0]).size:
            style.log_scale(ax.yaxis, positive.min(), positive.max())
        ax.set(title=_HEALTH[kind][0], ylabel=_HEALTH[kind][1])
        style.step_axis(ax)
        style.legend_below(ax, 5, None if dashes else hue)
    return figure
