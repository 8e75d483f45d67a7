"""The commands that an answer suggests: to repeat a run or a sweep, or to read the store."""

import re
import shlex
from pathlib import Path

from lmexp.direction import direction_of
from lmexp.models import families
from lmexp.settings.defaults import shortest
from lmexp.settings.spec import DataSpec
from lmexp.settings.values import Flat, flatten
from lmexp.store import Run, Store, Sweep, sources, word_lists
from lmexp.store.records import Script
from lmexp.wording import literal, override

DEFAULT_STORE = Path("runs")
_NEEDS_NO_QUOTES = re.compile(r"(?!.*\.\.)[\w{}=./-]+", re.ASCII)


def of_sweep(sweep: Sweep, **changes: str) -> str:
    """Return the sweep's command for all of its shards, with `changes` among its overrides."""
    dropped_keys = {"shard", "force", *changes}
    arguments = [argument for argument in sweep.command if _key_of(argument) not in dropped_keys]
    arguments += [f"{key}={value}" for key, value in changes.items()]
    adds_a_list = any("," in value for value in changes.values())
    if adds_a_list and "-m" not in arguments:
        arguments.insert(0, "-m")
    return shlex.join(["python", "-m", sweep.kind.module, *arguments]) + _ending(sweep.script)


def _ending(script: Script | None) -> str:
    """Return the user's own command after its --. A shell leaves a placeholder as it is."""
    if script is None:
        return ""
    words = [
        word if _NEEDS_NO_QUOTES.fullmatch(word) else shlex.quote(word) for word in script.words
    ]
    return " ".join([" --", *words])


def _key_of(argument: str) -> str:
    """Return the key that an override such as ++lr=0.1 sets."""
    key, _, _ = argument.partition("=")
    return key.lstrip("+")


def of_run(store: Store, run: Run) -> str:
    """Return the shortest command that trains this run, or finds it in the store.

    The command stays right when the user edits their files, or puts other words at the same path.
    A script's command uses the files as they are now, which `lmexp restore` can put back.
    """
    if run.script:
        return _of_script(store, run.script, run.settings)
    data = _data_spec(store, run)
    overrides = overrides_of(store, run, data)
    arguments = [override(key, value) for key, value in overrides.items()]
    if _reads_files(data) or word_lists.misreadings_of(run):
        arguments.append(f"data_id={run.data}")
    return shlex.join(["python", "-m", "lmexp.train", *arguments, *_store_override(store)])


def _of_script(store: Store, script: Script, settings: Flat) -> str:
    settings = settings | {"metric": script.metric}
    if direction_of(script.metric) != script.maximize:
        settings["maximize"] = script.maximize
    arguments = [override(key, value) for key, value in settings.items()]
    words = ["python", "-m", "lmexp.train", *arguments, *_store_override(store)]
    return shlex.join(words) + _ending(script)


def of_tuning(store: Store, run: Run) -> str:
    """Return the command that tunes a model for this run's words."""
    overrides = overrides_of(store, run, _data_spec(store, run))
    arguments = [override(key, value) for key, value in overrides.items() if _is_about_data(key)]
    return shlex.join(["python", "-m", "lmexp.tune", *arguments, *_store_override(store)])


def _is_about_data(key: str) -> bool:
    """Say whether the key is the preset `data` or one of the settings under it."""
    group, _, _ = key.partition(".")
    return group == "data"


def overrides_of(store: Store, run: Run, data: DataSpec) -> Flat:
    """Return the fewest overrides that train the run on the words that `data` describes.

    A user's file may have been edited since, so it is named as the run had it: NAME@RUN.
    """
    settings = run.settings | flatten({"data": data.model_dump()})
    overrides = shortest(settings, run.defaults)
    for kind in run.sources:
        name = str(run.settings[kind])
        bundled = families.bundled(kind, name)
        stored = sources.kept(store, run, kind)
        if not bundled or (stored and stored.version != bundled.version):
            overrides[kind] = f"{name}@{run.id}"
    return overrides


def _data_spec(store: Store, run: Run) -> DataSpec:
    """Describe the run's words by where their files are now, if they can be found."""
    spec = word_lists.spec_of(run)
    if not _reads_files(spec):
        return spec
    located = word_lists.locate(store, run.data, spec)
    return located.spec if located else spec


def _reads_files(data: DataSpec) -> bool:
    return bool(data.path or data.val_path or data.test_path)


def _store_override(store: Store) -> list[str]:
    if store.shown == DEFAULT_STORE:
        return []
    return [override("store", str(store.shown))]


def reading(store: Store, *arguments: object) -> str:
    """Return the `lmexp` command with these arguments, for this store."""
    command = ["lmexp", *map(literal, arguments)]
    if store.shown != DEFAULT_STORE:
        command += ["--store", str(store.shown)]
    return shlex.join(command)
