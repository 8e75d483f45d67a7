"""Command lines that the output suggests."""

import shlex
from contextlib import suppress

from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.settings.defaults import shortest
from lmexp.settings.fields import Flat
from lmexp.store.folder import Store
from lmexp.store.records import Run, Sweep
from lmexp.terminal import literal, override


def _key(word: str) -> str:
    return word.lstrip("+").partition("=")[0]


def of_sweep(sweep: Sweep, **replaced: str) -> str:
    """The sweep's command, for all of its shards, with these overrides in place of its own."""
    kept = [word for word in sweep.command if _key(word) not in ("shard", "force", *replaced)]
    added = [f"{key}={value}" for key, value in replaced.items()]
    module = "lmexp.tune" if sweep.kind == "tune" else "lmexp.train"
    return shlex.join(["python", "-m", module, *kept, *added])


def of_run(store: Store, run: Run) -> str:
    """The shortest command that trains this run, or finds it in the store."""
    own: Flat = {}
    with suppress(LmexpError):  # without the file, each of its settings is spelled out
        family = families.find(str(run.settings["model"]))
        own = family.defaults() if family.source.id == run.source else {}
    words = [override(key, value) for key, value in shortest(run.settings, own).items()]
    words += [override("store", place) for place in _elsewhere(store)]
    return shlex.join(["python", "-m", "lmexp.train", *words])


def of_tuning(store: Store, run: Run) -> str:
    """The command that tunes a model for this run's words."""
    words = shlex.split(of_run(store, run))[3:]
    kept = [word for word in words if word.startswith(("data.", "data=", "store="))]
    return shlex.join(["python", "-m", "lmexp.tune", *kept])


def reading(store: Store, *words: object) -> str:
    options = [word for place in _elsewhere(store) for word in ("--store", place)]
    return shlex.join(["lmexp", *map(literal, words), *options])


def _elsewhere(store: Store) -> list[str]:
    """The store's path, unless it is the usual one."""
    here = store.root.cwd()
    if store.root == here / "runs":
        return []
    return [str(store.root.relative_to(here) if store.root.is_relative_to(here) else store.root)]
