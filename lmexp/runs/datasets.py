"""What the store keeps about a word list: where it was, its audit and its baselines."""

from pathlib import Path
from typing import Any

from lmexp.data.audit import audit
from lmexp.data.dataset import Dataset, load
from lmexp.errors import LmexpError
from lmexp.model.ngram import baselines
from lmexp.paths import source_hash
from lmexp.runs.records import Run
from lmexp.runs.store import Store, encode
from lmexp.spec import DataSpec


def describe(data: Dataset) -> dict[str, Any]:
    return audit(data) | {"baselines": baselines(data)}


def remember(store: Store, spec: DataSpec) -> None:
    data = load(spec)
    path = spec.path and str(Path(spec.path).expanduser().absolute())
    known = store.read(f"data/{data.id}.json") or {}
    current = known["audit"] if known.get("source") == source_hash() else describe(data)
    note = {"spec": spec.model_dump() | {"path": path}, "source": source_hash(), "audit": current}
    if note != known:
        store.write(f"data/{data.id}.json", encode(note))


def stored_audit(store: Store, data_id: str) -> dict[str, Any] | None:
    return (store.read(f"data/{data_id}.json") or {}).get("audit")


def reload(store: Store, run: Run, path: str | None = None) -> Dataset:
    """The words that the run was trained on, from `path` or from where they last were."""
    note = store.read(f"data/{run.data}.json")
    spec = DataSpec.model_validate(note["spec"]) if note else run.spec.data
    spec = spec.model_copy(update={"path": path or spec.path})
    advice = "Sampling works without it; for the rest, pass the original file with --data PATH."
    if spec.path and not Path(spec.path).exists():
        raise LmexpError(f"Run {run.id} needs its word list, and {spec.path} has moved. {advice}")
    data = load.__wrapped__(spec)  # the file may have changed since it was cached
    if data.id != run.data:
        source = spec.path or "the bundled list"
        raise LmexpError(f"{source} has changed since run {run.id} was trained on it. {advice}")
    return data
