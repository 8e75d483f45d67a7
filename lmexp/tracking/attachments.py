"""What a finished run's summary holds in wandb. It runs in the client's process."""

from dataclasses import asdict
from typing import Any

import numpy as np
import wandb

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.store.folder import WEIGHTS, Store
from lmexp.store.records import Run
from lmexp.tracking.names import logged

MAX_EMBEDDED = 2000


def attach(run: Any, store: Store, stored: Run, samples: list[str] | None) -> None:
    metrics = asdict(stored.metrics)
    summary = {
        k: getattr(stored, k) for k in ("status", "engine", "n_params", "flops", "seconds", "error")
    }
    summary |= metrics | logged(metrics) | {"run_id": stored.id}
    if stored.trained:  # in the history, the tables' sizes would be drawn as charts
        summary |= _tables(Model(store, stored), stored.embedding, samples)
    run.summary.update({name: value for name, value in summary.items() if value is not None})
    if stored.trained and stored.tracking.weights:
        artifact = wandb.Artifact(f"weights-{stored.id}", "model")
        artifact.add_file(str(store.folder(stored.id) / WEIGHTS))
        run.log_artifact(artifact)


def _tables(model: Model, embedding: str | None, samples: list[str] | None) -> dict[str, object]:
    tables: dict[str, object] = {}
    if embedding:
        tokens = ["(boundary)", *model.alphabet][:MAX_EMBEDDED]
        vectors = np.round(model.weights[embedding][:MAX_EMBEDDED].astype(float), 5).tolist()
        columns: list[str | int] = ["token", *(f"d{i}" for i in range(len(vectors[0])))]
        rows: list[Any] = [[token, *vector] for token, vector in zip(tokens, vectors, strict=True)]
        tables["embeddings"] = wandb.Table(columns, rows)
    try:
        tables["samples"] = wandb.Table(
            ["word"], [[word] for word in samples or model.sample(seed=0)]
        )
    except LmexpError as error:  # the model's source has changed since
        tables["samples_error"] = str(error)
    return tables
