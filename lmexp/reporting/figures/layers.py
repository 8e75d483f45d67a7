"""Inside the network: a panel for each value of a key, so that a bad one stands out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

from lmexp.errors import LmexpError
from lmexp.reporting import frames
from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import COLOURS, INK, legible, styled
from lmexp.store import datasets
from lmexp.store.records import Run
from lmexp.studies.study import Study, grouped, names_data
from lmexp.terminal import label

if TYPE_CHECKING:
    from lmexp.inference.probing import Layer

MAX_PANELS, BINS = 8, 40
_TELLING = ("init_scale", "activation", "batchnorm", "model", "n_layers", "lr")  # most first
Probes = dict[str, dict[str, list["Layer"]]]  # by panel, then "start" or "end"


def shown(study: Study) -> dict[str, Run]:
    """By label: the best run at each value of the key that acts most on the layers."""
    entries = [e for e in study.entries if e.run and e.run.status != "failed"]
    entries = [e for e in entries if e.run and not e.run.range_test]
    if not entries:
        study.best()  # explains
    keys = [k for k in (*_TELLING, *study.keys) if k in study.keys and not names_data(k)]
    groups = grouped(entries, [] if study.sweep.kind == "tune" else keys[:1])
    kept = np.unique(np.linspace(0, len(groups) - 1, MAX_PANELS).round().astype(int))
    found = {}
    for values, some in (groups[i] for i in kept):
        run = min((e.run for e in some if e.run), key=lambda run: run.val_nll)
        name = label(values) or f"run {run.id[:8]}"
        found[name if run.trained else f"{name}, diverged"] = run
    return found


def probes(study: Study, trust: bool = False) -> Probes:
    from lmexp.inference.probing import layers  # torch is slow to import

    runs = shown(study)
    lists = {run.data: run for run in runs.values()}
    data = {key: datasets.reload(study.store, run) for key, run in lists.items()}
    found = {name: layers(study.store, run, data[run.data], trust) for name, run in runs.items()}
    if not any(moments["start"] for moments in found.values()):
        raise LmexpError(f"No model of sweep {study.sweep.id} calls one of torch's activations.")
    return {name: moments for name, moments in found.items() if moments["start"]}


def _shades(count: int) -> Sequence[Any]:
    return COLOURS if count <= len(COLOURS) else sns.color_palette("husl", count)


@styled
def histograms(found: Probes, of: Literal["outputs", "gradients"]) -> Figure:
    def values(layer: Layer) -> np.ndarray:
        some = layer.outputs
        if of == "gradients":
            some = np.log10(abs(layer.gradients[layer.gradients != 0]))
        return some[np.isfinite(some)]

    def span(moments: Sequence[dict[str, list[Layer]]]) -> tuple[float, float]:
        every = [values(layer) for own in moments for some in own.values() for layer in some]
        ends = [np.quantile(some, [0.002, 0.998]) for some in every if some.size] or [
            np.arange(2.0)
        ]
        return float(np.min(ends)) - 1e-3, float(np.max(ends)) + 1e-3

    figure, axes = style.panels(len(found))
    for ax, (name, moments) in zip(axes, found.items(), strict=True):
        ends = span([moments] if of == "outputs" else [*found.values()])
        edges = np.linspace(*ends, BINS + 1)
        for moment, some in moments.items():
            for layer, shade in zip(some, _shades(len(some)), strict=False):
                counts, _ = np.histogram(values(layer), edges)
                look: Any = {"color": shade, "linestyle": "--" if moment == "start" else "-"}
                ax.stairs(counts / len(layer.outputs), edges, baseline=None, **look)
                if moment == "start" and len(some) <= 12:
                    ax.plot([], color=shade, label=f"layer {layer.name}")
        for moment in moments:
            ax.plot([], "--" if moment == "start" else "-", color=INK, label=f"at the {moment}")
        what = "output" if of == "outputs" else "size of the gradient, as a power of 10"
        title = "Activations" if of == "outputs" else "Gradients"
        ax.set(title=legible(f"{title}: {name}"), xlabel=what, ylabel="share of values")
        ax.set_ylim(bottom=0)
        style.legend_below(ax, 4)
    return figure


@styled
def update_ratios(study: Study) -> Figure:
    runs = shown(study)
    figure, axes = style.panels(len(runs))
    for ax, (name, run) in zip(axes, runs.items(), strict=True):
        history = frames.history_frame(study.store, [run]).set_index("step")
        ratios = history.filter(like="update_ratio_").dropna(how="all")
        ratios = ratios.where(ratios > 0)
        for column, shade in zip(ratios, _shades(ratios.shape[1]), strict=False):
            tensor = str(column).removeprefix("update_ratio_")
            tensor = f"W{tensor}" if tensor.isdigit() else tensor
            ax.plot(ratios[column], ".-", color=shade, linewidth=1, label=legible(tensor, 26))
        ax.axhline(1e-3, color="#777777", linewidth=1, linestyle=":")
        ax.set(title=legible(f"Update ratios: {name}"), ylabel="one step / the tensor, in norm")
        ax.set_yscale("log")
        style.log_scale(ax.yaxis, *ax.get_ylim())
        style.step_axis(ax)
        style.legend_below(ax, 5)
    rows = max(len(ax.get_legend_handles_labels()[1]) for ax in axes) // 2
    figure.set_figheight(figure.get_figheight() * (1 + 0.045 * max(0, rows - 3)))  # for the legend
    return figure
