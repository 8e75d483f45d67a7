"""The health of the layers during training, from what each run logged."""

import re
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.errors import LmexpError
from lmexp.reporting import catalogue
from lmexp.reporting.figures import style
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
def diagnostics(study: Study) -> Figure:
    """Draw a panel for each diagnostic, with a line for each activation and layer."""
    lines: dict[str, dict[str, Any]] = {diagnostic: {} for diagnostic in _PANELS}
    for activation, run in _best_of_the_deepest(study).items():
        for column, line in _history(study.store, run).items():
            if match := _LAYER_COLUMN.fullmatch(str(column)):
                lines[match["diagnostic"]][f"{activation}, layer {match['layer']}"] = line

    logged = [diagnostic for diagnostic in _PANELS if lines[diagnostic]]
    figure, axes = style.panels(len(logged))
    for ax, diagnostic in zip(axes, logged, strict=True):
        panel = _PANELS[diagnostic]
        _draw_over_steps(ax, pd.DataFrame(lines[diagnostic]), panel.log_scale)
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
    figure, axes = style.panels(len(runs))
    for ax, (name, run) in zip(axes, runs.items(), strict=True):
        ratios = _history(study.store, run).filter(like=_UPDATE_RATIO)
        _draw_over_steps(ax, ratios.rename(columns=_tensor_name), log_scale=True)
        style.dotted_line(ax, USUAL_UPDATE_RATIO)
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


def _draw_over_steps(ax: Axes, lines: pd.DataFrame, log_scale: bool) -> None:
    colours = style.distinct_colours(len(lines.columns))
    for name, colour in zip(lines.columns, colours, strict=True):
        line = lines[name].dropna()
        if log_scale:
            line = line[line > 0]
        ax.plot(line, ".-", color=colour, linewidth=1, label=legible(str(name), 26))
    if log_scale:
        ax.set_yscale("log")
        style.log_scale(ax.yaxis, *ax.get_ylim())
    style.step_axis(ax)
    style.legend_below(ax, 5)
