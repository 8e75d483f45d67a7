"""A word list's audit together with the scores of the count models on it."""

from lmexp.data.audit import Audit, DataWarning, audit, warnings
from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.models.ngram import baselines
from lmexp.package import source_hash
from lmexp.settings.spec import DataSpec
from lmexp.store.folder import Store
from lmexp.store.formats import encode
from lmexp.store.word_lists import files, places


def describe(data: Dataset) -> Audit:
    return {**audit(data), "baselines": baselines(data)}


def remember(store: Store, spec: DataSpec) -> list[DataWarning]:
    """Returns the audit's warnings."""
    data, source = load(spec), source_hash("data/*.py", "models/ngram.py")
    here = spec.model_copy(update={k: str(path.absolute()) for k, path in files(spec).items()})
    every = [place.model_dump() for place in dict.fromkeys([here, *places(store, data.id)])]
    known = store.read(f"data/{data.id}.json") or {}
    current = known["audit"] if known.get("source") == source else describe(data)
    found = warnings(data)  # which are the file's, and not the words'
    current = {**current, "warning": "\n".join(map(str, found)) or None}
    note = {"places": every, "source": source, "audit": current}
    if not note.items() <= known.items():
        store.write(f"data/{data.id}.json", encode(note))
    return found
