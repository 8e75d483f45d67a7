"""What the store keeps about a word list: where it was, its audit and its baselines."""

from pathlib import Path

from lmexp.data.audit import Facts, audit
from lmexp.data.dataset import Dataset, load
from lmexp.errors import LmexpError
from lmexp.models.ngram import Baselines, baselines
from lmexp.paths import source_hash
from lmexp.settings.fields import nest
from lmexp.settings.spec import DataSpec
from lmexp.store.folder import Store
from lmexp.store.formats import encode
from lmexp.store.records import Run


class Audit(Facts):
    baselines: Baselines


def describe(data: Dataset) -> Audit:
    return {**audit(data), "baselines": baselines(data)}


def remember(store: Store, spec: DataSpec) -> None:
    data, source = load(spec), source_hash("data/*.py", "models/ngram.py")
    path = spec.path and str(Path(spec.path).expanduser().absolute())
    known = store.read(f"data/{data.id}.json") or {}
    current = known["audit"] if known.get("source") == source else describe(data)
    note = {"spec": spec.model_dump() | {"path": path}, "source": source, "audit": current}
    if not note.items() <= known.items():
        store.write(f"data/{data.id}.json", encode(note))


def stored_audit(store: Store, data_id: str) -> Audit | None:
    return (store.read(f"data/{data_id}.json") or {}).get("audit")


def reload(store: Store, run: Run, path: str | None = None) -> Dataset:
    """The words that the run was trained on, from `path` or from where they last were."""
    note = store.read(f"data/{run.data}.json")
    spec = DataSpec.model_validate(note["spec"] if note else nest(run.settings)["data"])
    spec = spec.model_copy(update={"path": path or spec.path})
    advice = "Sampling works without it; for the rest, pass the original file with --data PATH."
    if spec.path and not Path(spec.path).exists():
        raise LmexpError(f"Run {run.id} needs its word list, and {spec.path} has moved. {advice}")
    data = load.__wrapped__(spec)  # the file may have changed since it was cached
    if data.id != run.data:
        source = spec.path or "the bundled list"
        raise LmexpError(f"{source} has changed since run {run.id} was trained on it. {advice}")
    return data
