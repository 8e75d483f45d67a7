"""What runs were trained from: where their words are, and their files and when those may be
executed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from lmexp.data.audit import Audit, audit, warnings
from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.models import families
from lmexp.models.ngram import baselines
from lmexp.package import digest, meaning, near, source_hash
from lmexp.parts import part
from lmexp.parts.loading import Source, text_of
from lmexp.settings.spec import DataSpec, RunSpec, nest
from lmexp.store.folder import Store
from lmexp.store.records import Run, audit_from, encode, places_of_words
from lmexp.terminal import LmexpError, listed


def describe(data: Dataset) -> Audit:
    return {**audit(data), "baselines": baselines(data)}


def files(spec: DataSpec) -> dict[str, Path]:
    given = {key: getattr(spec, key) for key in ("path", "val_path", "test_path")}
    return {key: Path(path).expanduser() for key, path in given.items() if path}


def places(store: Store, data_id: str) -> list[DataSpec]:
    """Wherever these words have been, the latest first."""
    return [*map(DataSpec.model_validate, places_of_words(store.read(f"data/{data_id}.json")))]


def remember(store: Store, spec: DataSpec) -> list[str]:
    """Returns the audit's warnings."""
    data, source = load(spec), source_hash("data/*.py", "models/ngram.py")
    here = spec.model_copy(update={k: str(path.absolute()) for k, path in files(spec).items()})
    every = [place.model_dump() for place in dict.fromkeys([here, *places(store, data.id)])]
    known = store.read(f"data/{data.id}.json") or {}
    current = known["audit"] if known.get("source") == source else describe(data)
    found = warnings(data)  # which are the file's, and not the words'
    current = {**current, "warning": "\n".join(found) or None}
    note = {"places": every, "source": source, "audit": current}
    if not note.items() <= known.items():
        store.write(f"data/{data.id}.json", encode(note))
    return found


def stored_audit(store: Store, data_id: str) -> Audit | None:
    return audit_from(store.read(f"data/{data_id}.json"))


def locate(
    store: Store,
    data_id: str,
    first: DataSpec,
    moved: Sequence[str] = (),
    read: Callable[[DataSpec], Dataset] = load,
) -> tuple[DataSpec, Dataset] | None:
    """Settings that give these words now. Each of the `moved` paths may be any of their files."""
    for place in [first, *places(store, data_id)]:
        keys = [*files(place)] or ["path"]
        for paths in product(*([*moved, getattr(place, key)] for key in keys)):
            shown = [path and str(near(Path(path))) for path in paths]
            spec = place.model_copy(update=dict(zip(keys, shown, strict=True)))
            with suppress(LmexpError):
                if all(map(Path.exists, files(spec).values())) and (d := read(spec)).id == data_id:
                    return spec, d
    return None


def spec_of(run: Run) -> DataSpec:
    return DataSpec.model_validate(nest(run.settings)["data"])


def reload(store: Store, run: Run, moved: Sequence[str] = ()) -> Dataset:
    """The words that the run was trained on. A file may have changed since it was cached."""
    if found := locate(store, run.data, spec_of(run), moved, load.__wrapped__):
        return found[1]
    paths = [*map(Path, moved)] or [*files(spec_of(run)).values()]
    gone = [path for path in paths if not path.exists()]
    fault = f"{listed(gone)} has moved" if gone else f"{listed(paths or ['it'], 'or')} has changed"
    raise LmexpError(
        f"Run {run.id} needs its word list, and {fault}. Sampling works without it; for the rest, "
        "pass each original file with --data PATH."
    )


def _text(store: Store, name: str) -> str | None:
    """None if it is absent, or is not the text that its name is the hash of."""
    with suppress(OSError, ValueError):
        text = (store.root / f"sources/{name}.py").read_bytes().decode()
        return text if digest(text) == name else None
    return None


def keep(store: Store, spec: RunSpec) -> dict[str, dict[str, str]]:
    """Returns what each part's files are called in the store."""
    every = {"model": families.of(spec).source} | {one.kind: one.source for one in spec.parts}
    for text in (text for source in every.values() for text in source.files.values()):
        if _text(store, digest(text)) is None:
            store.write(f"sources/{digest(text)}.py", text.encode())
    return {kind: {f: digest(text) for f, text in s.files.items()} for kind, s in every.items()}


def kept(store: Store, run: Run, kind: str = "model") -> Source | None:
    """To read, and not to execute."""
    listed = run.sources.get(kind, {})
    files = [(f, text) for f, name in listed.items() if (text := _text(store, name)) is not None]
    return Source(*files[0], tuple(files[1:])) if files and len(files) == len(listed) else None


def runnable(store: Store, run: Run, trust: bool, kind: str = "model") -> Source:
    """The run's source, if it is the same as the local one, was once the user's own, or they say
    so. A store may come from anyone."""
    name, source = str(run.settings[kind]), kept(store, run, kind)
    if not source:
        raise LmexpError(f"The store has no copy of run {run.id}'s {kind}. Train it again.")
    if trust or source.trusted:
        return source
    own, path = families.bundled(kind, name), part.files(kind).get(name)
    if not own and path and meaning(text_of(path)) == meaning(source.text):
        own = part.find(kind, name)
    if own and own.version == source.version:
        return own
    change = f"your {name} has changed since" if own or path else f"there is no {source.path} here"
    copies = listed(store.shown / f"sources/{name}.py" for name in run.sources[kind].values())
    raise LmexpError(
        f"Run {run.id} needs the {kind} that trained it, and {change}. The store has it, in "
        f"{copies}. To execute that, pass --trust-source (in Python, or with {kind}=NAME@RUN, "
        "trust_source=true)."
    )
