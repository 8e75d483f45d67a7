"""The report's figures, one function each. They return Matplotlib figures: use `savefig`.

`store` is the store's folder. `sweep` is a sweep's name, a prefix of its id, or "latest".
"""

from collections.abc import Mapping

from matplotlib.figure import Figure

from lmexp.errors import LmexpError
from lmexp.reporting.figures import histograms, learning, points, scatter
from lmexp.reporting.figures.diagnostics import diagnostics as draw_diagnostics
from lmexp.reporting.figures.diagnostics import update_ratios as draw_update_ratios
from lmexp.reporting.figures.embeddings import embeddings as draw_embeddings
from lmexp.reporting.figures.finder import finder as draw_finder
from lmexp.reporting.figures.forecast import forecasts as draw_forecasts
from lmexp.reporting.figures.heatmaps import heatmaps as draw_heatmaps
from lmexp.reporting.figures.palette import Palette
from lmexp.reporting.figures.plateau import plateau as draw_plateau
from lmexp.reporting.figures.series import staircase
from lmexp.reporting.forecast import forecast as forecast_of
from lmexp.reporting.plateau import curves
from lmexp.store import Folder, Store
from lmexp.studies import trends
from lmexp.studies.lookup import find_run, first_list, open_study

__all__ = [
    "activations",
    "by_key",
    "challenges",
    "diagnostics",
    "embeddings",
    "finder",
    "forecast",
    "frontier",
    "gradients",
    "heatmaps",
    "learning_curves",
    "plateau",
    "update_ratios",
]


def plateau(
    key: str, sweep: str = "latest", *, eps: float | None = None, store: Folder = "runs"
) -> Figure:
    """Draw NLL against `key`, and the gain of each step."""
    study = open_study(store, sweep)
    return draw_plateau(study, curves(study, key, eps), Palette.of([study]))


def forecast(at: Mapping[str, float], sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw the curve beyond the runs as far as one size, with its band and its self-test."""
    study = first_list(open_study(store, sweep))
    extrapolation = trends.of_sweep(study, at, study.band())
    if len(at) > 1:
        raise LmexpError("A figure takes one size.")
    answer = forecast_of(extrapolation, study)
    if answer.value is None:
        raise LmexpError("\n".join(answer.lines))
    return draw_forecasts([extrapolation])


def by_key(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw validation NLL against each varied key, with the recommendation marked."""
    configurations = points.of_sweeps([open_study(store, sweep)])
    if not configurations.keys:
        raise LmexpError(f"Sweep {sweep} has no trained runs that differ in a setting.")
    return scatter.by_key(configurations)


def frontier(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw NLL against parameters and against training compute."""
    study = open_study(store, sweep)
    return scatter.frontier(points.of_sweeps([study]))


def heatmaps(
    sweep: str = "latest",
    *,
    rows: str = "emb_dim",
    columns: str = "n_hidden",
    eps: float | None = None,
    store: Folder = "runs",
) -> Figure:
    """Draw validation NLL and its gap to train NLL over two keys, with the overfitting boundary."""
    study = open_study(store, sweep)
    return draw_heatmaps(points.of_sweeps([study]), rows, columns, eps or study.sweep.eps)


def learning_curves(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw NLL and batch loss against the step."""
    study = open_study(store, sweep)
    return learning.learning_curves(study.store, points.of_sweeps([study]))


def finder(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw the range tests of a `task=lr_find` sweep."""
    study = open_study(store, sweep)
    return draw_finder(study, Palette.of([study]))


def diagnostics(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw saturation, dead units, gradient norms and update ratios, by layer."""
    study = open_study(store, sweep)
    return draw_diagnostics(study, Palette.of([study]))


def activations(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw each layer's outputs at the start and the end, in a panel for each value."""
    study = open_study(store, sweep)
    return histograms.activations(histograms.probes(study))


def gradients(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw the gradients at each layer's outputs, as `activations` draws the outputs."""
    study = open_study(store, sweep)
    return histograms.gradients(histograms.probes(study))


def update_ratios(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Draw how far one step moves each tensor during training, in a panel for each value."""
    return draw_update_ratios(open_study(store, sweep))


def embeddings(run: str | None = None, *, store: Folder = "runs") -> Figure:
    """Draw the token embeddings of a run, by default the best of the latest sweep."""
    opened = Store(store)
    return draw_embeddings(opened, find_run(opened, run))


def challenges(name: str | None = None, *, store: Folder = "runs") -> Figure:
    """Draw a series as a staircase of champions, with every challenger's interval."""
    return staircase(Store(store).series(name))
