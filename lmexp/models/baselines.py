"""Audits a word list, scores the count models on it, and keeps both in the store."""

from lmexp.data.audit import Audit, DataWarning, audit, warnings
from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.models.ngram import baselines
from lmexp.package import source_hash
from lmexp.settings.spec import DataSpec
from lmexp.store.folder import Store
from lmexp.store.formats import encode
from lmexp.store.word_lists import files, places

AUDIT_CODE = (
    "data/*.py",
    "models/ngram.py",
    "models/grams.py",
    "models/kneser_ney.py",
    "models/witten_bell.py",
)


def describe(data: Dataset) -> Audit:
    """Return the audit of the words, with the count models' scores."""
    return {**audit(data), "baselines": baselines(data)}


def remember(store: Store, spec: DataSpec) -> list[DataWarning]:
    """Note in the store where the words are and what their audit shows. Return its warnings."""
    data = load(spec)
    path = f"data/{data.id}.json"
    stored_note = store.read(path) or {}
    code = source_hash(*AUDIT_CODE)
    is_current = stored_note.get("source") == code
    description = stored_note["audit"] if is_current else describe(data)

    # The warnings belong to the file, and another file may have given the same words.
    file_warnings = warnings(data)
    warning_text = "\n".join(str(warning) for warning in file_warnings)
    note = {
        "places": [place.model_dump() for place in _places(store, spec, data)],
        "source": code,
        "audit": {**description, "warning": warning_text or None},
    }
    if any(stored_note.get(key) != value for key, value in note.items()):
        store.write(path, encode(note))
    return file_warnings


def _places(store: Store, spec: DataSpec, data: Dataset) -> list[DataSpec]:
    """Return each place that these words have been read from, with the present one first."""
    absolute_paths = {key: str(path.absolute()) for key, path in files(spec).items()}
    here = spec.model_copy(update=absolute_paths)
    return list(dict.fromkeys([here, *places(store, data.id)]))
