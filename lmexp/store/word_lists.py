"""Where the words of stored runs are now, and their stored audits."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from lmexp.data.audit import Audit
from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.data.vocabulary import Vocabulary, boundary_of
from lmexp.errors import LmexpError
from lmexp.package import near
from lmexp.settings.spec import DataSpec
from lmexp.settings.values import nest
from lmexp.store import upgrades
from lmexp.store.folder import Store
from lmexp.store.misreadings import possible_misreadings
from lmexp.store.records import READER, Run
from lmexp.wording import listed


class Located(NamedTuple):
    """Settings that give a stored run's words today, and those words."""

    spec: DataSpec
    data: Dataset


def refuse_script(run: Run) -> None:
    if run.script:
        raise LmexpError(
            f"Run {run.id} ran your own command, so lmexp has no model or words of it to sample, "
            f"score, export or look into. `lmexp show {run.id}` says where its output is."
        )


def spec_of(run: Run) -> DataSpec:
    """Return the data settings that a run was trained with."""
    refuse_script(run)
    return DataSpec.model_validate(nest(run.settings)["data"])


def vocabulary_of(run: Run) -> Vocabulary:
    """Return the tokens that a run was trained on, which cut a text as they did then."""
    spec = spec_of(run)
    return Vocabulary(
        alphabet=run.alphabet,
        boundary=boundary_of(spec),
        lowercase=spec.lowercase and spec.kind == "list",
        unit=spec.unit,
        marks_end_words=run.reader < 2,
    )


def files(spec: DataSpec) -> dict[str, Path]:
    """Return the user's own files, by the name of the setting that holds each."""
    paths = {"path": spec.path, "val_path": spec.val_path, "test_path": spec.test_path}
    return {key: Path(path).expanduser() for key, path in paths.items() if path}


def places(store: Store, data_id: str) -> list[DataSpec]:
    """Return every set of data settings that has given these words, the latest first."""
    stored = upgrades.places_of_words(store.read(f"data/{data_id}.json"))
    return [DataSpec.model_validate(place) for place in stored]


def stored_audit(store: Store, data_id: str) -> Audit | None:
    return upgrades.audit_from(store.read(f"data/{data_id}.json"))


def locate(
    store: Store,
    data_id: str,
    first: DataSpec,
    moved: Sequence[str] = (),
    read: Callable[[DataSpec], Dataset] = load,
) -> Located | None:
    """Find the words that have this id: by the `first` settings, or wherever they have been.

    `moved` holds paths that the user has named. Each may be any of the words' files.
    """
    for place in [first, *places(store, data_id)]:
        for spec in _with_moved_files(place, moved):
            if not all(path.exists() for path in files(spec).values()):
                continue
            try:
                data = read(spec)
            except LmexpError:  # another file has taken this name
                continue
            if data.id == data_id:
                return Located(spec, data)
    return None


def _with_moved_files(spec: DataSpec, moved: Sequence[str]) -> Iterator[DataSpec]:
    """Yield the settings with each of their files at one of the `moved` paths, or where it was."""
    keys = list(files(spec)) or ["path"]  # a list that was fetched may have a copy on disk
    choices = [[*moved, getattr(spec, key)] for key in keys]
    for paths in product(*choices):
        changes = {}
        for key, path in zip(keys, paths, strict=True):
            if path:
                changes[key] = str(near(Path(path)))
        yield spec.model_copy(update=changes)


def reload(store: Store, run: Run, moved: Sequence[str] = ()) -> Dataset:
    """Return the words that a run was trained on, or raise an error that says why it cannot."""
    spec = spec_of(run)
    uncached_load = load.__wrapped__  # a file may have changed since it was cached
    located = locate(store, run.data, spec, moved, uncached_load)
    if located:
        return located.data

    paths = [Path(path) for path in moved] or list(files(spec).values())
    gone = [path for path in paths if not path.exists()]
    if gone:
        fault = f"{listed(gone)} has moved"
    else:
        _refuse_if_misread(run)
        fault = f"{listed(paths or ['it'], 'or')} has changed"
    raise LmexpError(
        f"Run {run.id} needs its word list, and {fault}. Sampling works without it; for the rest, "
        "pass each original file with --data PATH."
    )


def refuse_misread(store: Store, data_id: str) -> None:
    """For words that cannot be located: raise if an older lmexp's misreading may be the cause."""
    for run_id in store.run_ids():
        run = store.intact(run_id)
        if run and run.data == data_id:
            if all(path.exists() for path in files(spec_of(run)).values()):
                _refuse_if_misread(run)
            return


def misreadings_of(run: Run) -> list[str]:
    """Return how the lmexp that trained a run may have misread its files."""
    if run.reader == READER:
        return []
    return possible_misreadings(run, spec_of(run))


def _refuse_if_misread(run: Run) -> None:
    misreadings = misreadings_of(run)
    if misreadings:
        spec = spec_of(run)
        raise LmexpError(
            f"Run {run.id} was trained by an older lmexp, which {listed(misreadings)}. "
            f"{spec.path or spec.url} gives other words today: either it was misread, or it has "
            "changed. Without those words the run cannot be repeated, challenged or evaluated, "
            "though its model still samples and scores. Train it anew, without data_id, and give "
            "a series a new name."
        )
