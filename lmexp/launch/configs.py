"""What Hydra composes: the configs that conf/ cannot hold, each job's config, and --help."""

import copy
import math
import os
import pickle
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, RangeSweep
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lmexp.errors import LmexpError, unknown
from lmexp.launch.plugins import PLUGIN
from lmexp.models import families, parsing
from lmexp.models.parsing import Parts
from lmexp.models.trust import runnable
from lmexp.package import CONF, SWEEPS
from lmexp.parts import finding
from lmexp.parts.kinds import KINDS
from lmexp.parts.part import TAKEN, Part
from lmexp.settings.defaults import conf_file, defaults
from lmexp.settings.defaults import presets as all_presets
from lmexp.settings.values import Config, Flat, flatten
from lmexp.store import Store
from lmexp.terminal import say_once
from lmexp.wording import literal

Jobs = Sequence[Sequence[str]]  # each job's overrides


def resolved(config: DictConfig) -> Config:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[return-value]


def typed(overrides: Sequence[str]) -> list[str]:
    """As the user typed them: reading Hydra's list would fill in each ${...}."""
    return OmegaConf.to_container(overrides)  # type: ignore[return-value]


class Composer:
    """Hydra reads every YAML file again for each job. Here they are read once for each choice
    of config groups, and the job's other overrides are applied to a copy."""

    def __init__(self, loader: ConfigLoader, master: DictConfig) -> None:
        self.loader, self.master = loader, master
        self.parse = cache(OverridesParser.create(loader).parse_override)
        self.is_group = cache(lambda key: bool(loader.get_group_options(key)))
        self.base = cache(self._base)

    def whole(self, overrides: Sequence[str], number: int = 0) -> DictConfig:
        config = self.loader.load_sweep_config(self.master, list(overrides))
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = number
        return config

    def _base(self, groups: tuple[str, ...]) -> tuple[bytes, bool]:
        config = without_hydra(self.whole(groups))
        # Unpickling copies a config nine times as fast as deepcopy does.
        return pickle.dumps(config), "${hydra" in OmegaConf.to_yaml(config)

    def _chooses_group(self, override: Override) -> bool:
        return self.is_group(override.key_or_group) and not isinstance(override.value(), dict)

    def __call__(self, overrides: Sequence[str], number: int = 0) -> Config:
        groups = tuple(text for text in overrides if self._chooses_group(self.parse(text)))
        base, needs_hydra = self.base(groups)
        if needs_hydra or any("hydra" in text for text in overrides):
            config = self.whole(overrides, number)
            HydraConfig.instance().set_config(config)
            return resolved(without_hydra(copy.deepcopy(config)))
        config = pickle.loads(base)
        values = [self.parse(text) for text in overrides if text not in groups]
        ConfigLoaderImpl._apply_overrides_to_config(values, config)
        return resolved(config)


def without_hydra(config: DictConfig) -> DictConfig:
    with open_dict(config):
        del config["hydra"]
    return config


MAX_JOBS = 100_000


def parse(arguments: list[str], loader: ConfigLoader) -> dict[str, Override]:
    """By key. The last of several wins, so the command line overrides a sweep file."""
    parsed = OverridesParser.create(loader).parse_overrides(arguments)
    for override in parsed:
        if isinstance(span := override.value(), RangeSweep):
            # Hydra counts in the binary values of 0.1 and 0.4, and so can reach a range's end.
            ends: Any = span.start, span.stop, span.step
            if any(isinstance(end, float) for end in ends):
                span.start, span.stop, span.step = (Decimal(str(end)) for end in ends)  # type: ignore[assignment]
    return {override.key_or_group: override for override in parsed}


def expand(axes: dict[str, Override]) -> Jobs:
    for key, override in axes.items():
        if override.is_interval_sweep():
            raise LmexpError(
                f"A sweep needs a list of values for {key}; lmexp.tune takes intervals."
            )
    sizes = {
        key: len(list(islice(override.sweep_string_iterator(), MAX_JOBS + 1)))
        for key, override in axes.items()
        if override.is_discrete_sweep()
    }
    if not 0 < math.prod(sizes.values()) <= MAX_JOBS:
        raise LmexpError(
            f"A sweep holds from 1 to {MAX_JOBS:,} jobs, and this one is outside that limit. "
            f"Change the values of {', '.join(sizes)}."
        )
    return BasicSweeper.split_arguments(list(axes.values()), None)[0]


def sweep_files() -> dict[str, Path]:
    """By name. A file in ./sweeps hides a bundled one."""
    found = [file for folder in (SWEEPS, Path("sweeps")) for file in sorted(folder.glob("*.yaml"))]
    return {file.stem: file for file in found}


def register(arguments: list[str], found: Parts) -> list[str]:
    """Adds the parts that the arguments name to those `found`, and returns the arguments with each
    part's settings under their keys. No other file is executed, so a broken one does no harm."""
    configs = ConfigStore.instance()
    configs.store("lmexp", {"_target_": f"{PLUGIN}.Launcher"}, group="hydra/launcher")
    sweeper = {"_target_": f"{PLUGIN}.Sweeper", "params": None}
    configs.store("lmexp", sweeper, group="hydra/sweeper")
    OmegaConf.register_new_resolver("lmexp_path", os.path.expanduser, replace=True)

    given = dict(argument.partition("=")[::2] for argument in arguments)
    if "sweep" in given:
        raise LmexpError(f"A sweep is added with a plus: -m +sweep={given['sweep']}")
    presets = [defaults(name) for name in _names(given.get("experiment", "null"), all_presets())]
    usual = {kind: ",".join(dict.fromkeys(str(p[kind]) for p in presets)) for kind in KINDS}
    per_model = {}
    if "+sweep" in given:
        sweep = _read_sweep(given["+sweep"])
        # At the top of a file these would name a part, but not load it.
        choices = {kind: sweep.pop(kind) for kind in KINDS if kind in sweep}
        sweep = DictConfig(OmegaConf.merge({"hydra": {"sweeper": {"params": choices}}}, sweep))
        per_model = sweep.pop("per_model", {})
        configs.store(given["+sweep"], sweep, group="sweep", package="_global_")
        usual |= {kind: str(text) for kind, text in sweep.hydra.sweeper.params.items()}
    taken, renamed = set(TAKEN), dict[str, str]()
    for kind in KINDS:
        text = usual[kind] if kind in renamed else given.get(kind, usual[kind])
        names, known = (
            _names(text, [*finding.built_in(kind), *finding.files(kind)]),
            frozenset(taken),
        )
        for name in names:
            own = _register(kind, name, known, given, found)
            taken |= set(own.helps() if own else parsing.MLP_HELPS if kind == "model" else ())
            renamed |= _other_names(own, given) if own else {}
            if kind == "model":
                node = per_model.get(name.partition("@")[0], {})
                configs.store(name, node, group="per_model", package="_global_")
    keys = [key for own in found.values() for key in own.helps()]
    keys += parsing.MLP_HELPS if taken >= parsing.MLP_HELPS.keys() else ()
    configs.store("part_keys", dict.fromkeys(keys))  # each job accepts all, and keeps its own
    split = (argument.partition("=") for argument in arguments)
    return [renamed.get(key, key) + sign + value for key, sign, value in split]


def _register(
    kind: str, name: str, taken: frozenset[str], given: dict[str, str], found: Parts
) -> Part | None:
    """None for one that is built in. NAME@RUN is the files as that run had them."""
    plain, pinned, prefix = name.partition("@")
    source = found[kind, name].source if (kind, name) in found else None
    if pinned and not source:
        store = Store(_names(given.get("store", "runs"), [])[0])
        if (run := store.find(prefix)).settings[kind] != plain:
            raise LmexpError(f"Run {run.id} has {kind}={run.settings[kind]}. Use that name.")
        source = runnable(store, run, given.get("trust_source", "").lower() == "true", kind)
        then, now = run.provenance.versions, source.surroundings
        named = [k for k in then | now if k[0] == "$" and k[1:] in "".join(source.files.values())]
        if changed := [key for key in named if then.get(key) != now.get(key)]:
            raise LmexpError(f"{changed[0]} is not as run {run.id} had it. Make it an argument.")
    if plain in finding.built_in(kind):
        if source and source.version != getattr(families.bundled(kind, plain), "version", None):
            raise LmexpError(f"lmexp's own {plain} is not as {name} has it. Use that lmexp.")
        if (path := Path(KINDS[kind].folder, f"{plain}.py")).exists():
            say_once(f"Warning: {kind}={plain} is lmexp's own. Rename {path} to use that file.")
        if pinned:
            ConfigStore.instance().store(name, {"defaults": [plain]}, kind, "_global_")
        return None
    own = found[kind, name] = Part(kind, source or finding.find(kind, name), taken)
    unset = {"optimizer": {"lr": 0.003, "weight_decay": 0.0}, "schedule": {"warmup": 0.0}}
    node = {kind: name} | unset.get(kind, {}) | own.defaults()
    ConfigStore.instance().store(name, node, group=kind, package="_global_")
    return own


def _other_names(own: Part, given: dict[str, str]) -> dict[str, str]:
    """KIND_NAME always means a part's argument."""
    found = {f"{own.kind}_{name}": own.key(name) for name in own.arguments}
    for name in own.arguments.keys() & given.keys() & own.taken:
        say_once(f"{name} is not the one in {own.source.path}, which is {own.key(name)}.")
    return found


def _read_sweep(name: str) -> DictConfig:
    files = sweep_files()
    if name not in files:
        raise unknown("sweep", name, files)
    try:
        return DictConfig(OmegaConf.load(files[name]))
    except (YAMLError, OSError, ValueError, OmegaConfBaseException) as error:
        raise LmexpError(f"Cannot read the sweep file {files[name]}: {error}") from error


def _names(text: str, known: list[str]) -> list[str]:
    if re.fullmatch(r"[\w@]+", text):  # the usual case, and the parser takes a while to start
        return [text]
    override = OverridesParser.create().parse_override(f"name={text}")
    if isinstance(pattern := override.value(), Glob):
        return pattern.filter(known)
    if override.is_sweep_override():
        return list(override.sweep_string_iterator())
    return [str(override.value())]


_ENDING = "`lmexp --help` shows how to read the results, and --hydra-help lists Hydra's own flags."


def _settings(title: str, helps: Mapping[str, str], values: Flat) -> list[str]:
    rows = [f"  {f'{key}={literal(values[key])}':<24} {text}" for key, text in helps.items()]
    return [f"{title}:", *map(str.rstrip, rows), ""]


def help_text(kind: str, chosen: Parts, _root_: DictConfig) -> str:
    """Hydra calls it with the composed config, so that it shows the values in force."""
    lines = [conf_file("help")[kind]]
    values = flatten(cast(Config, OmegaConf.to_container(_root_)))
    if values["model"] == "mlp":
        lines += _settings("Settings of model=mlp", parsing.MLP_HELPS, values)
    for (kind, name), own in chosen.items():
        lines += _settings(f"Settings of {kind}={name}", own.helps(), own.defaults() | values)
    for kind in KINDS:
        for name in (n for n, path in finding.files(kind).items() if not path.is_absolute()):
            try:
                if (kind, name) not in chosen:
                    own = Part(kind, finding.find(kind, name))
                    lines += _settings(f"Settings of {kind}={name}", own.helps(), own.defaults())
            except LmexpError as error:
                lines += [f"{kind}={name} cannot be used: {error}", ""]
    lines += _settings("Settings of every model", parsing.SHARED, values)
    groups: dict[str, list[str]] = {}
    for file in sorted(CONF.glob("*/**/*.yaml")):
        groups.setdefault(file.parent.relative_to(CONF).as_posix(), []).append(file.stem)
    groups |= {kind: [*groups[kind], *finding.files(kind)] for kind in KINDS}
    groups["+sweep"] = list(sweep_files())
    choices = [f"  {f'{group}=':<24} {', '.join(sorted(names))}" for group, names in groups.items()]
    heading = "Presets; model=NAME --help has that one's settings:"
    return "\n".join([*lines, heading, *choices, "", _ENDING])
