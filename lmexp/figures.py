"""The report's figures, one function each. They return Matplotlib figures: use `savefig`.

`store` is the store's folder. `sweep` is a sweep's name, a prefix of its id, or "latest".
"""

from collections.abc import Mapping

from matplotlib.figure import Figure

from lmexp.errors import LmexpError
from lmexp.reporting.figures import losses, training
from lmexp.reporting.forecast import forecast as forecast_of
from lmexp.reporting.plateau import curves
from lmexp.stats import Band
from lmexp.store import Folder, Store
from lmexp.studies import trends
from lmexp.studies.lookup import find_run, first_list, open_study


def plateau(
    key: str, sweep: str = "latest", *, eps: float | None = None, store: Folder = "runs"
) -> Figure:
    """NLL against `key`, and the gain of each step."""
    study = open_study(store, sweep)
    return losses.plateau(study, curves(study, key, eps))


def forecast(at: Mapping[str, float], sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """The curve beyond the runs as far as one size, with its band and its self-test."""
    study = first_list(open_study(store, sweep))
    found = forecast_of(
        scale := trends.of_sweep(study, at, Band(study.sweep.eps)), study.sweep.eps, study
    )
    if found.value is None or len(at) > 1:
        raise LmexpError("\n".join(found.lines) if len(at) < 2 else "A figure takes one size.")
    return losses.forecasts([scale])


def by_key(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Validation NLL against each varied key, with the recommendation marked."""
    if not (cloud := losses.of_sweeps([open_study(store, sweep)])).keys:
        raise LmexpError(f"Sweep {sweep} has no trained runs that differ in a setting.")
    return losses.by_key(cloud)


def frontier(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """NLL against parameters and against training compute."""
    return losses.frontier(losses.of_sweeps([open_study(store, sweep)]))


def heatmaps(
    sweep: str = "latest",
    *,
    rows: str = "emb_dim",
    columns: str = "n_hidden",
    eps: float | None = None,
    store: Folder = "runs",
) -> Figure:
    """Validation NLL and its gap to train NLL over two keys, with the overfitting boundary."""
    study = open_study(store, sweep)
    return losses.heatmaps(losses.of_sweeps([study]), rows, columns, eps or study.sweep.eps)


def learning_curves(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """NLL and batch loss against the step."""
    return training.learning_curves(Store(store), losses.of_sweeps([open_study(store, sweep)]))


def finder(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """The range tests of a `task=lr_find` sweep."""
    return training.finder(open_study(store, sweep))


def diagnostics(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Saturation, dead units, gradient norms and update ratios, by layer."""
    return training.diagnostics(open_study(store, sweep))


def activations(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """Histograms of each layer's outputs, at the start and the end; a panel for each value."""
    return training.histograms(training.probes(open_study(store, sweep)), "outputs")


def gradients(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """The same for the gradients at those outputs."""
    return training.histograms(training.probes(open_study(store, sweep)), "gradients")


def update_ratios(sweep: str = "latest", *, store: Folder = "runs") -> Figure:
    """How far one step moves each tensor, during training; a panel for each value."""
    return training.update_ratios(open_study(store, sweep))


def embeddings(run: str | None = None, *, store: Folder = "runs") -> Figure:
    """The character embeddings of a run; by default the best of the latest sweep."""
    opened = Store(store)
    return training.embeddings(opened, find_run(opened, run))


def challenges(name: str | None = None, *, store: Folder = "runs") -> Figure:
    """A series as a staircase of champions, with every challenger's interval."""
    return losses.staircase(Store(store).series(name))


__all__ = [k for k, v in dict(vars()).items() if getattr(v, "__module__", None) == __name__]
