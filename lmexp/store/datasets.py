"""What the store keeps about a word list: where it was, its audit and its baselines."""

from pathlib import Path

from lmexp.data.audit import Facts, audit, warnings
from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.models.ngram import Baselines, baselines
from lmexp.paths import source_hash
from lmexp.settings.fields import nest
from lmexp.settings.spec import DataSpec
from lmexp.store.folder import Store
from lmexp.store.formats import audit_from, encode
from lmexp.store.records import Run


class Audit(Facts):
    baselines: Baselines


def describe(data: Dataset) -> Audit:
    return {**audit(data), "baselines": baselines(data)}


def remember(store: Store, spec: DataSpec) -> list[str]:
    """Returns the audit's warnings."""
    data, source = load(spec), source_hash("data/*.py", "models/ngram.py", "models/kneser_ney.py")
    given = {key: getattr(spec, key) for key in ("path", "val_path", "test_path")}
    paths = {key: path and str(Path(path).expanduser().absolute()) for key, path in given.items()}
    known = store.read(f"data/{data.id}.json") or {}
    current = known["audit"] if known.get("source") == source else describe(data)
    current = {
        **current,
        "warning": "\n".join(warnings(data)) or None,
    }  # the file's, not the words'
    note = {"spec": spec.model_dump() | paths, "source": source, "audit": current}
    if not note.items() <= known.items():
        store.write(f"data/{data.id}.json", encode(note))
    return (current["warning"] or "").splitlines()


def stored_audit(store: Store, data_id: str) -> Audit | None:
    return audit_from(store.read(f"data/{data_id}.json"))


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
