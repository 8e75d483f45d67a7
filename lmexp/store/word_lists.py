"""Where the words of stored runs are now, and their stored audits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from lmexp.data.audit import Audit
from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.package import near
from lmexp.settings.spec import DataSpec
from lmexp.settings.values import nest
from lmexp.store.folder import Store
from lmexp.store.records import Run
from lmexp.store.upgrades import audit_from, places_of_words
from lmexp.wording import listed


def files(spec: DataSpec) -> dict[str, Path]:
    given = {key: getattr(spec, key) for key in ("path", "val_path", "test_path")}
    return {key: Path(path).expanduser() for key, path in given.items() if path}


def places(store: Store, data_id: str) -> list[DataSpec]:
    """Wherever these words have been, the latest first."""
    return [*map(DataSpec.model_validate, places_of_words(store.read(f"data/{data_id}.json")))]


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
