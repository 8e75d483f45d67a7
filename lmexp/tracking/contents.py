"""What a wandb run holds besides its history: its summary, tables, figures and weights."""

from dataclasses import asdict
from io import BytesIO
from typing import Any

import wandb
from PIL import Image

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.settings.values import Flat
from lmexp.store import WEIGHTS, Run, Store
from lmexp.tracking import names
from lmexp.tracking.messages import LogAnalysis

MAX_EMBEDDED = 2000  # tokens in the table of embeddings


def add_results(run: wandb.Run, store: Store, stored: Run, samples: list[str] | None) -> None:
    if stored.script:
        _add_results_of_script(run, stored, stored.script.metric)
        return
    metrics = asdict(stored.metrics)
    summary = {
        "run_id": stored.id,
        "status": stored.status,
        "engine": stored.engine,
        "n_params": stored.n_params,
        "flops": stored.flops,
        "seconds": stored.seconds,
        "error": stored.error,
        **metrics,
        **names.renamed(metrics),
    }
    if stored.trained:  # In the history, the tables' sizes would be drawn as charts.
        summary |= _tables(store, stored, samples)
    run.summary.update({name: value for name, value in summary.items() if value is not None})

    if stored.trained and stored.tracking.weights:
        artifact = wandb.Artifact(f"weights-{stored.id}", "model")
        artifact.add_file(str(store.folder(stored.id) / WEIGHTS))
        run.log_artifact(artifact)


def _add_results_of_script(run: wandb.Run, stored: Run, metric: str) -> None:
    """Its output stays in the store, so only the first line of an error is sent."""
    summary = {
        "run_id": stored.id,
        "status": stored.status,
        "seconds": stored.seconds,
        "error": stored.error.partition("\n")[0] if stored.error else None,
        names.of_script(metric): stored.metrics.score,
    }
    run.summary.update({name: value for name, value in summary.items() if value is not None})


def _tables(store: Store, stored: Run, samples: list[str] | None) -> dict[str, Any]:
    model = Model(store, stored)
    tables: dict[str, Any] = {}
    if stored.embedding:
        tables["embeddings"] = _embeddings(model, stored.embedding)
    try:
        words = samples or model.sample(seed=0)
        # A word that was cut short is of a subclass of str, which wandb refuses in this column.
        tables["samples"] = wandb.Table(["word"], [[str(word)] for word in words])
    except LmexpError as error:  # The model's source has changed since.
        tables["samples_error"] = str(error)
    return tables


def _embeddings(model: Model, tensor_name: str) -> wandb.Table:
    tokens = ["(boundary)", *model.alphabet][:MAX_EMBEDDED]
    vectors = model.weights[tensor_name].astype(float).round(5)
    columns: list[str | int] = ["token", *(f"d{i}" for i in range(vectors.shape[1]))]
    rows: list[Any] = [[token, *vectors[i].tolist()] for i, token in enumerate(tokens)]
    return wandb.Table(columns, rows)


def add_analysis(run: wandb.Run, analysis: LogAnalysis) -> None:
    logged: dict[str, Any] = dict(analysis.scores)
    if analysis.rows:
        logged["runs"] = _table_of_runs(analysis.rows)
    for name, png in analysis.pngs.items():
        logged[f"figures/{name}"] = wandb.Image(Image.open(BytesIO(png)))
    run.log(logged)
    run.summary.update(analysis.summary)


def _table_of_runs(rows: list[Flat]) -> wandb.Table:
    columns: list[Any] = list(dict.fromkeys(column for row in rows for column in row))
    cells: list[Any] = [[row.get(column) for column in columns] for row in rows]
    return wandb.Table(columns, cells, allow_mixed_types=True)
