"""The health of the layers during training, from what each run logged."""

import re
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.errors import LmexpError
from lmexp.reporting import catalogue
from lmexp.reporting.figures import scales, style
from lmexp.reporting.figures.palette import MARKERS, Palette
from lmexp.reporting.figures.specimens import specimens
from lmexp.reporting.figures.style import legible, styled
from lmexp.store import Run, Store
from lmexp.studies import Study

USUAL_UPDATE_RATIO = 1e-3  # a rule of thumb
_UPDATE_RATIO = "update_ratio_"  # In the history, a tensor's name or a layer's number follows it.
_LAYER_COLUMN = re.compile(r"(?P<diagnostic>[a-z_]+)_(?P<layer>\d+)")


class _Panel(NamedTuple):
    title: str
    y_label: str
    log_scale: bool


_PANELS = {
    "saturated": _Panel("Saturated tanh units", "share of outputs", log_scale=False),
    "dead": _Panel("Dead units", "share of units", log_scale=False),
    "grad_norm": _Panel("Gradient norm", "norm of the weights' gradient", log_scale=True),
    "update_ratio": _Panel(
        "Update-to-weight ratio", "norm of one step / norm of the weights", log_scale=True
    ),
}


def runs_that_log_layers(study: Study) -> list[Run]:
    return [run for run in study.trained if not run.script and run.settings["model"] == "mlp"]


@styled
def diagnostics(study: Study, palette: Palette) -> Figure:
    """Draw a panel for each diagnostic, with a line for each activation and layer."""
    runs = _best_of_the_deepest(study)
    activations = sorted(runs, key=lambda name: palette.places({"activation": name}))
    lines: dict[str, dict[str, Any]] = {diagnostic: {} for diagnostic in _PANELS}
    looks = {}
    for activation in activations:
        run = runs[activation]
        layer_colours = style.distinct_colours(int(run.number("n_layers")))
        for column, line in _history(study.store, run).items():
            if match := _LAYER_COLUMN.fullmatch(str(column)):
                name = f"{activation}, layer {match['layer']}"
                lines[match["diagnostic"]][name] = line
                place = int(match["layer"]) - 1
                if len(activations) > 1:
                    colour = palette.colour({"activation": activation})
                else:
                    colour = layer_colours[place]  # as in the histograms
                looks[name] = {"color": colour, "marker": MARKERS[place % len(MARKERS)]}

    logged = [diagnostic for diagnostic in _PANELS if lines[diagnostic]]
    figure, axes = style.panels(len(logged))
    for ax, diagnostic in zip(axes, logged, strict=True):
        panel = _PANELS[diagnostic]
        _draw_over_steps(ax, pd.DataFrame(lines[diagnostic]), looks, panel.log_scale)
        ax.set(title=panel.title, ylabel=panel.y_label)
    return figure


def _best_of_the_deepest(study: Study) -> dict[str, Run]:
    """Return, for each activation, its best run among those with the most layers."""
    study.best()  # If no run is trained, this raises the error that says so.
    runs = runs_that_log_layers(study)
    if not runs:
        raise LmexpError(f"No model of sweep {study.sweep.id} logs its layers. The MLP does.")
    best_last = sorted(runs, key=lambda run: (run.number("n_layers"), -run.val_nll))
    return {str(run.settings["activation"]): run for run in best_last}


@styled
def update_ratios(study: Study) -> Figure:
    """Draw how far one step moves each tensor, in a panel for each specimen."""
    runs = specimens(study)
    ratios = {}
    for name, run in runs.items():
        logged = _history(study.store, run).filter(like=_UPDATE_RATIO)
        ratios[name] = logged.rename(columns=_tensor_name)
    tensors = list(dict.fromkeys(tensor for logged in ratios.values() for tensor in logged))
    colours = zip(tensors, style.distinct_colours(len(tensors)), strict=True)
    looks = {str(tensor): {"color": colour, "marker": "o"} for tensor, colour in colours}

    figure, axes = style.panels(len(runs))
    for ax, name in zip(axes, runs, strict=True):
        _draw_over_steps(ax, ratios[name], looks, log_scale=True)
        scales.dotted_line(ax, USUAL_UPDATE_RATIO)
        ax.set(title=legible(f"Update ratios: {name}"), ylabel="one step / the tensor, in norm")

    # A model of many tensors has a tall legend, which would squeeze the axes.
    legend_rows = max(len(style.legend_labels(ax)) for ax in axes) // 2
    extra_rows = max(0, legend_rows - 3)
    figure.set_figheight(figure.get_figheight() * (1 + 0.045 * extra_rows))
    return figure


def _tensor_name(column: str) -> str:
    """Name a column for its tensor. The MLP logs its hidden weights W1 under the number alone."""
    name = column.removeprefix(_UPDATE_RATIO)
    return f"W{name}" if name[0].isdigit() else name


def _history(store: Store, run: Run) -> pd.DataFrame:
    return catalogue.history_frame(store, [run]).set_index("step")


def _draw_over_steps(
    ax: Axes, lines: pd.DataFrame, looks: dict[str, dict[str, Any]], log_scale: bool
) -> None:
    for name in lines.columns:
        line = lines[name].dropna()
        if log_scale:
            line = line[line > 0]
        ax.plot(line, linewidth=1, markersize=3, label=legible(name, 26), **looks[name])
    if log_scale:
        ax.set_yscale("log")
        scales.log_scale(ax.yaxis, *ax.get_ylim())
    else:  # a share, which is never negative
        top = max(ax.get_ylim()[1], 0.01)
        ax.set_ylim(-0.03 * top, top)
    scales.step_axis(ax)
    style.legend_below(ax, 5)
