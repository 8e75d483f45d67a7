"""Give Hydra the configs that conf/ cannot hold: lmexp's plugins, a sweep file, a user's parts."""

import os
import re
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from omegaconf import OmegaConf
from pydantic import TypeAdapter, ValidationError

from lmexp.errors import LmexpError
from lmexp.execution.precheck import precheck
from lmexp.launch import sweep_files
from lmexp.models import families, parsing
from lmexp.models.parsing import Parts
from lmexp.models.trust import runnable
from lmexp.parts import finding
from lmexp.parts.kinds import KINDS
from lmexp.parts.loading import with_reads
from lmexp.parts.part import TAKEN, Part
from lmexp.parts.source import Source
from lmexp.settings.defaults import defaults, presets
from lmexp.settings.validation import RULES, Positive
from lmexp.store import Store
from lmexp.terminal import say_once

# The values of lmexp's own settings that a user's part gets, unless its file has others.
PART_DEFAULTS: dict[str, dict[str, float]] = {
    "optimizer": {"lr": 0.003, "weight_decay": 0.0},
    "schedule": {"warmup": 0.0},
}


def register(arguments: list[str], parts: Parts) -> list[str]:
    """Load the parts that the arguments name, add them to `parts`, and make each a config.

    No other file is executed, so a broken one does no harm. The arguments are returned with each
    part's settings under the keys that they have in the config.
    """
    register_plugins()
    values = _values_by_key(arguments)
    if "sweep" in values:
        raise LmexpError(f"A sweep is added with a plus: -m +sweep={values['sweep']}")
    choices = _choices_of_the_presets(values)
    per_model = {}
    if "+sweep" in values:
        sweep = sweep_files.read(values["+sweep"])
        _store_config("sweep", values["+sweep"], sweep.config)
        choices |= {key: str(text) for key, text in sweep.config.hydra.sweeper.params.items()}
        per_model = sweep.per_model
    choices |= values
    _refuse_sorted_ranges(choices)

    taken = set(TAKEN)  # a part's argument whose name is among these gets a prefix
    renamed: dict[str, str] = {}
    for kind in KINDS:
        taken_by_others = frozenset(taken)
        for name in _names(choices[kind], [*finding.built_in(kind), *finding.files(kind)]):
            part = _register_part(kind, name, taken_by_others, values, parts)
            if part:
                taken.update(part.helps())
                renamed |= _prefixed_keys(part, values)
            elif kind == "model":
                taken.update(parsing.MLP_HELPS)
            if kind == "model":
                _store_config("per_model", name, per_model.get(name.partition("@")[0], {}))

    # Every job accepts the settings of all the parts, and keeps those of its own.
    keys = [key for part in parts.values() for key in part.helps()]
    if taken >= parsing.MLP_HELPS.keys():
        keys += parsing.MLP_HELPS
    ConfigStore.instance().store("part_keys", dict.fromkeys(keys))
    return [_with_key_renamed(argument, renamed) for argument in arguments]


def _refuse_sorted_ranges(values: dict[str, str]) -> None:
    """Only lmexp's own sweeper mends Hydra's sorting of a range."""
    sweepers = [text for key, text in values.items() if key.lstrip("+") == "hydra/sweeper"]
    if set(sweepers) <= {"lmexp"}:
        return
    for key, text in values.items():
        if re.search(r"\bsort\s*\(.*\brange\s*\(", text):
            raise LmexpError(
                f"Under another sweeper, {key}={text} may give other values than its range has. "
                "List the values instead."
            )


def register_plugins() -> None:
    configs = ConfigStore.instance()
    launcher = {"_target_": "hydra_plugins.lmexp_plugin.Launcher"}
    sweeper = {"_target_": "hydra_plugins.lmexp_plugin.Sweeper", "params": None}
    configs.store("lmexp", launcher, group="hydra/launcher")
    configs.store("lmexp", sweeper, group="hydra/sweeper")
    OmegaConf.register_new_resolver("lmexp_path", os.path.expanduser, replace=True)


def _store_config(group: str, name: str, settings: Any) -> None:
    ConfigStore.instance().store(name, settings, group=group, package="_global_")


def _values_by_key(arguments: list[str]) -> dict[str, str]:
    values = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        values[key] = value
    return values


def _with_key_renamed(argument: str, renamed: dict[str, str]) -> str:
    key, sign, value = argument.partition("=")
    return renamed.get(key, key) + sign + value


def _names(text: str, known: list[str]) -> list[str]:
    """Return the names in an override's value, which may be a list or a glob of those `known`."""
    if re.fullmatch(r"[\w@]+", text):  # the usual case, and the parser takes a while to start
        return [text]
    override = OverridesParser.create().parse_override(f"name={text}")
    value = override.value()
    if isinstance(value, Glob):
        return value.filter(known)
    if override.is_sweep_override():
        return list(override.sweep_string_iterator())
    return [str(value)]


def _choices_of_the_presets(values: dict[str, str]) -> dict[str, str]:
    """Return the names of each kind of part that the command gets unasked, joined by commas."""
    experiments = _names(values.get("experiment", "null"), presets())
    settings = [defaults(name) for name in experiments]
    choices = {}
    for kind in KINDS:
        names = dict.fromkeys(str(preset[kind]) for preset in settings)
        choices[kind] = ",".join(names)
    return choices


def _register_part(
    kind: str,
    name: str,
    taken: frozenset[str],
    values: dict[str, str],
    parts: Parts,
) -> Part | None:
    """Load one part and make it a config.

    Return None for a part that is built in. NAME@RUN means the files as that run had them.
    """
    plain_name, is_pinned, run_prefix = name.partition("@")
    source = parts[kind, name].source if (kind, name) in parts else None
    if is_pinned and not source:
        source = _pinned_source(kind, plain_name, run_prefix, values)

    if plain_name in finding.built_in(kind):
        _check_built_in(kind, name, source)
        if is_pinned:
            _store_config(kind, name, {"defaults": [plain_name]})
        return None
    if not source:
        precheck.of_file(kind, name, _timeout(values))
    part = Part(kind, source or finding.find(kind, name), taken)
    parts[kind, name] = part
    config: dict[str, Any] = {kind: name} | PART_DEFAULTS.get(kind, {}) | part.defaults()
    if kind == "optimizer" and "schedule" in config:  # a preset's or a typed choice still wins
        config["defaults"] = [{"override /schedule": config.pop("schedule")}]
    _store_config(kind, name, config)
    return part


def _timeout(values: dict[str, str]) -> float | None:
    """Files are loaded before the options are composed. A bad value is refused after that."""
    try:
        return TypeAdapter(Positive, config=RULES).validate_python(values["timeout"])
    except (KeyError, ValidationError):
        return None


def _pinned_source(kind: str, name: str, run_prefix: str, values: dict[str, str]) -> Source:
    store = Store(_names(values.get("store", "runs"), [])[0])
    run = store.find(run_prefix)
    if run.settings[kind] != name:
        raise LmexpError(f"Run {run.id} has {kind}={run.settings[kind]}. Use that name.")
    trusted = values.get("trust_source", "").lower() == "true"
    source = runnable(store, run, trusted, kind)
    if name in finding.built_in(kind):
        return source
    # The store keeps a run's files, but cannot bring back the variables and paths that they read.
    source = with_reads(source)
    if changed := source.changed_reads(run.provenance.versions):
        raise LmexpError(f"{changed[0]} is not as run {run.id} had it. Make it an argument.")
    return source


def _check_built_in(kind: str, name: str, pinned: Source | None) -> None:
    plain_name = name.partition("@")[0]
    if pinned:
        bundled = families.bundled(kind, plain_name)
        if not bundled or bundled.version != pinned.version:
            raise LmexpError(f"lmexp's own {plain_name} is not as {name} has it. Use that lmexp.")
    hidden = Path(KINDS[kind].folder, f"{plain_name}.py")
    if hidden.exists():
        say_once(f"Warning: {kind}={plain_name} is lmexp's own. Rename {hidden} to use that file.")


def _prefixed_keys(part: Part, values: dict[str, str]) -> dict[str, str]:
    """Map KIND_NAME to the key of each of the part's arguments.

    KIND_NAME always means a part's argument, even where the plain name would do.
    """
    for name in part.arguments:
        if name in values and name in part.taken:
            say_once(f"{name} is not the one in {part.source.path}, which is {part.key(name)}.")
    return {f"{part.kind}_{name}": part.key(name) for name in part.arguments}
