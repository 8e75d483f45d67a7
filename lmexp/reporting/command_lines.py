"""The commands that an answer suggests, which repeat a run or a sweep, or read the store."""

import shlex
from pathlib import Path

from lmexp.models import families
from lmexp.settings.defaults import shortest
from lmexp.settings.spec import DataSpec
from lmexp.settings.values import Flat, flatten
from lmexp.store import Run, Store, Sweep, sources, word_lists
from lmexp.wording import literal, override


def _key(word: str) -> str:
    return word.lstrip("+").partition("=")[0]


def of_sweep(sweep: Sweep, **replaced: str) -> str:
    """The sweep's command, for all of its shards, with these overrides in place of its own."""
    kept = [word for word in sweep.command if _key(word) not in ("shard", "force", *replaced)]
    added = [f"{key}={value}" for key, value in replaced.items()]
    kept = ["-m"] * ("-m" not in kept and "," in "".join(added)) + kept
    return shlex.join(["python", "-m", sweep.kind.module, *kept, *added])


def overrides_of(store: Store, run: Run, data: DataSpec) -> Flat:
    """The fewest that train the run, on words read so. The user's files may be edited, so they
    are named as the run had them."""
    needed = shortest(run.settings | flatten({"data": data.model_dump()}), run.defaults)
    for kind in run.sources:
        name, kept = str(run.settings[kind]), sources.kept(store, run, kind)
        own = families.bundled(kind, name)
        if not own or (kept and kept.version != own.version):
            needed[kind] = f"{name}@{run.id}"
    return needed


def of_run(store: Store, run: Run) -> str:
    """The shortest command that trains this run, or finds it in the store, whatever is edited."""
    spec = word_lists.spec_of(run)
    if own_files := spec.path or spec.val_path or spec.test_path:
        usual = spec.model_copy(update={"legacy": False})  # if that gives the same words
        spec, _ = word_lists.locate(store, run.data, usual) or (spec, None)
    words = [override(key, value) for key, value in overrides_of(store, run, spec).items()]
    words += [f"data_id={run.data}"] if own_files else []
    words += [override("store", place) for place in _elsewhere(store)]
    return shlex.join(["python", "-m", "lmexp.train", *words])


def of_tuning(store: Store, run: Run) -> str:
    words = shlex.split(of_run(store, run))[3:]
    kept = [word for word in words if word.startswith(("data.", "data=", "store="))]
    return shlex.join(["python", "-m", "lmexp.tune", *kept])


def reading(store: Store, *words: object) -> str:
    options = [word for place in _elsewhere(store) for word in ("--store", place)]
    return shlex.join(["lmexp", *map(literal, words), *options])


def _elsewhere(store: Store) -> list[str]:
    """The store's path, unless it is the usual one."""
    return [] if store.shown == Path("runs") else [str(store.shown)]
