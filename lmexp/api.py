"""The functions that `import lmexp` offers.

`store` is the store's folder. `sweep` is a sweep's name, a prefix of its id, or "latest".
In place of both, `recommend`, `plateau` and `forecast` take a `table` of any project's runs, as a
file, a DataFrame, a folder of wandb's runs or wandb://ENTITY/PROJECT. With it they take `metric`,
`keys`, `where`, `ignore`, `cost`, `maximize`, `minimize` and `unfinished`.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from lmexp.data.audit import Audit
from lmexp.errors import LmexpError
from lmexp.inference.evaluation import Scores, scores_of
from lmexp.inference.model import Model as Model
from lmexp.models import baselines
from lmexp.reporting import (
    catalogue,
    recommendation,
    table_forecast,
    table_plateau,
    table_recommendation,
)
from lmexp.reporting.curve import Curve
from lmexp.reporting.forecast import Forecast
from lmexp.reporting.forecast import forecast as forecast_of
from lmexp.reporting.plateau import curves
from lmexp.search.settle import lacking
from lmexp.store import Challenge, Folder, Store, SweepKind, word_lists
from lmexp.studies import comparison, lookup, trends
from lmexp.tables import Question, Table

if TYPE_CHECKING:
    import pandas as pd

    from lmexp.workflows.plan import Ending


def load_runs(store: Folder = "runs", *, sweep: str | None = None) -> pd.DataFrame:
    """Return a row for each run of a sweep, or of the store, as `lmexp runs --format json` does."""
    runs = lookup.stored_runs(Store(store), sweep)
    return catalogue.runs_frame(runs)


def load_sweeps(store: Folder = "runs") -> pd.DataFrame:
    """Return a row for each sweep, the latest last, as `lmexp sweeps --format json` does."""
    import pandas as pd

    opened = Store(store)
    return pd.DataFrame([catalogue.sweep_row(opened, sweep) for sweep in opened.sweeps()])


def show(run: str | None = None, store: Folder = "runs") -> dict[str, object]:
    """Return a run's scores, settings and origin, as `lmexp show --format json` does."""
    opened = Store(store)
    return catalogue.details(opened, lookup.find_run(opened, run))


def load_history(store: Folder = "runs", *, sweep: str | None = None) -> pd.DataFrame:
    """Return a row for each run and logged step. The column `id` joins it to `load_runs`."""
    opened = Store(store)
    return catalogue.history_frame(opened, lookup.stored_runs(opened, sweep))


def load_model(
    run: str | None = None,
    store: Folder = "runs",
    *,
    data: Folder | Sequence[Folder] | None = None,
    trust_source: bool = False,
) -> Model:
    """Load the model of the run with this id prefix, or else of the latest sweep's best run.

    `data` is where its word list is now, or its several files, if they have moved. `trust_source`
    executes the store's copy of a model's files that were never yours.
    """
    if isinstance(data, str | os.PathLike):
        data = [data]
    moved_files = [os.fspath(path) for path in data or []]
    opened = Store(store)
    record = lookup.find_run(opened, run)
    return Model(opened, record, moved_files, trust_source)


def load_audit(run: str | None = None, store: Folder = "runs") -> Audit:
    """Return the audit and baselines of a run's word list, as `lmexp data --format json` does."""
    opened = Store(store)
    record = lookup.find_run(opened, run)
    if audit := word_lists.stored_audit(opened, record.data):
        return audit
    return baselines.describe(word_lists.reload(opened, record))


def plateau(
    key: str,
    sweep: str = "latest",
    *,
    eps: float | None = None,
    store: Folder = "runs",
    **table: Any,
) -> list[Curve]:
    """Say where returns on `key` diminish, in a curve for each value of the other settings."""
    if table:
        return table_plateau.curves(Table(Question.of(table, eps, asked=[key])), key)
    return curves(lookup.open_study(store, sweep), key, eps)


def recommend(
    sweep: str = "latest", *, eps: float | None = None, store: Folder = "runs", **table: Any
) -> recommendation.Recommendation:
    """Say which configuration to use, and whether that is settled at `eps` or the sweep's own."""
    if table:
        return recommend_from(Table(Question.of(table, eps)))
    study = lookup.first_list(lookup.open_study(store, sweep))
    return recommendation.recommend(study, eps)


def recommend_from(table: Table) -> recommendation.Recommendation:
    """Answer from a table that has been read, which `lmexp report` also draws."""
    return table_recommendation.recommend(table, lacking(table.leading_evidence, table.band))


def forecast(
    at: Mapping[str, float],
    sweep: str = "latest",
    *,
    eps: float | None = None,
    store: Folder = "runs",
    **table: Any,
) -> Forecast:
    """Forecast the loss at untrained sizes, such as {"steps": 200_000}, or say why it cannot."""
    if table:
        return table_forecast.forecast(Table(Question.of(table, eps, asked=at)), at)
    study = lookup.first_list(lookup.open_study(store, sweep))
    band = study.band(eps)
    return forecast_of(trends.of_sweep(study, at, band), study)


def compare(
    a: str, b: str, *, split: Literal["val", "test"] = "val", store: Folder = "runs"
) -> comparison.Comparison:
    """Compare two runs, or the recommendations of two sweeps, on the same validation words."""
    opened = Store(store)
    runs_a, runs_b = lookup.sides(opened, a, b)
    return comparison.compare(opened, runs_a, runs_b, split)


def evaluate(
    *models: Model, split: Literal["val", "test"] = "val", mix_ngram: bool = False
) -> Scores:
    """Score a model, or several as an ensemble, as `lmexp eval --format json` does."""
    if not models:
        raise LmexpError("Give a model to evaluate, as in evaluate(load_model()).")
    return scores_of(models, split, mix_ngram)


def load_challenges(name: str | None = None, store: Folder = "runs") -> list[Challenge]:
    """Return the challenges of a series, by default the latest, with the oldest first."""
    return Store(store).series(name).challenges


def run_sweep(*overrides: str, store: Folder = "runs", **settings: Any) -> str:
    """Do what `python -m lmexp.train -m` does, and return the sweep's id.

    A setting is a string as typed, or a keyword: a list is swept, and `data={"folds": 5}` is
    data.folds=5. `words` is a list to train on, and a model, optimizer, schedule or loss may be
    the class or function itself. `command` is your own script in place of a model, as a string or
    a list. Runs that the store has are not trained again."""
    return _run(SweepKind.GRID, overrides, store, settings).sweep.id


def run_tune(*overrides: str, store: Folder = "runs", **settings: Any) -> str:
    """Do what `python -m lmexp.tune` does, with arguments as for `run_sweep`, and return its id."""
    return _run(SweepKind.TUNE, overrides, store, settings).sweep.id


def run_challenge(*overrides: str, store: Folder = "runs", **settings: Any) -> Challenge:
    """Do what `python -m lmexp.challenge` does, and return its verdict.

    The arguments are as for `run_sweep`.
    """
    verdict = _run(SweepKind.CHALLENGE, overrides, store, settings).challenge
    assert verdict
    return verdict


def _run(
    kind: SweepKind, overrides: Sequence[str], store: Folder, settings: dict[str, Any]
) -> Ending:
    # Only these three functions need Hydra, which is slow to import.
    from lmexp.launch import app
    from lmexp.launch.arguments import from_python

    arguments, parts = from_python(overrides, store, settings)
    ending = app.run(arguments, kind, quiet=True, parts=parts)
    assert ending
    return ending
