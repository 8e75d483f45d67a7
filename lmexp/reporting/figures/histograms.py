"""Histograms of each layer's outputs and gradients, at the start and the end of training."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.reporting.figures import style
from lmexp.reporting.figures.specimens import specimens
from lmexp.reporting.figures.style import INK, legible, styled
from lmexp.store import word_lists
from lmexp.studies import Study

if TYPE_CHECKING:
    from lmexp.inference.probing import Layer

BINS = 40
MAX_NAMED_LAYERS = 12
_LINE_STYLES = {"start": "--", "end": "-"}

Probe = dict[str, list["Layer"]]  # one run's layers, at the "start" and at the "end"
Measure = Callable[["Layer"], Array]


def probes(study: Study, trust_source: bool = False) -> dict[str, Probe]:
    """Run a batch through each specimen, and return its layers by the panel's label."""
    from lmexp.inference.probing import layers  # torch is slow to import

    datasets = {}
    by_label = {}
    for name, run in specimens(study).items():
        if run.data not in datasets:
            datasets[run.data] = word_lists.reload(study.store, run)
        probe = layers(study.store, run, datasets[run.data], trust_source)
        if probe["start"]:
            by_label[name] = probe
    if not by_label:
        raise LmexpError(f"No model of sweep {study.sweep.id} calls one of torch's activations.")
    return by_label


@styled
def activations(by_label: dict[str, Probe]) -> Figure:
    figure, axes = style.panels(len(by_label))
    for ax, (name, probe) in zip(axes, by_label.items(), strict=True):
        _draw_histograms(ax, probe, _outputs, _bin_edges([probe], _outputs))
        ax.set(title=legible(f"Activations: {name}"), xlabel="output")
    return figure


@styled
def gradients(by_label: dict[str, Probe]) -> Figure:
    figure, axes = style.panels(len(by_label))
    edges = _bin_edges(by_label.values(), _log_gradients)  # One scale lets panels be compared.
    for ax, (name, probe) in zip(axes, by_label.items(), strict=True):
        _draw_histograms(ax, probe, _log_gradients, edges)
        ax.set_title(legible(f"Gradients: {name}"))
        ax.set_xlabel("size of the gradient, as a power of 10")
    return figure


def _outputs(layer: "Layer") -> Array:
    return layer.outputs[np.isfinite(layer.outputs)]


def _log_gradients(layer: "Layer") -> Array:
    nonzero = layer.gradients[layer.gradients != 0]
    exponents = np.log10(abs(nonzero))
    return exponents[np.isfinite(exponents)]


def _bin_edges(shown: Iterable[Probe], measure: Measure) -> Array:
    """Return bins that cover all but the farthest outliers of every layer."""
    ends: list[float] = []
    for probe in shown:
        for layers in probe.values():
            for values in map(measure, layers):
                if values.size:
                    ends += np.quantile(values, [0.002, 0.998]).tolist()
    return np.linspace(min(ends, default=1) - 1e-3, max(ends, default=1) + 1e-3, BINS + 1)


def _draw_histograms(ax: Axes, probe: Probe, measure: Measure, edges: Array) -> None:
    for moment, layers in probe.items():
        colours = style.distinct_colours(len(layers))
        for layer, colour in zip(layers, colours, strict=True):
            counts, _ = np.histogram(measure(layer), edges)
            shares = counts / len(layer.outputs)
            ax.stairs(shares, edges, baseline=None, color=colour, linestyle=_LINE_STYLES[moment])
            if moment == "start" and len(layers) <= MAX_NAMED_LAYERS:
                ax.plot([], color=colour, label=f"layer {layer.name}")
    for moment in probe:
        ax.plot([], _LINE_STYLES[moment], color=INK, label=f"at the {moment}")
    ax.set_ylabel("share of values")
    ax.set_ylim(bottom=0)
    style.legend_below(ax, 4)
