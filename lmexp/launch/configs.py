"""The configs that conf/ cannot hold: our plugins, and the user's sweep and model files."""

import os
from pathlib import Path

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from lmexp.errors import LmexpError, unknown
from lmexp.launch.plugins import PLUGIN
from lmexp.models import families
from lmexp.models.family import Family
from lmexp.paths import SWEEPS
from lmexp.settings.defaults import defaults
from lmexp.settings.defaults import presets as all_presets
from lmexp.store import sources
from lmexp.store.folder import Store
from lmexp.terminal import say_once


def sweep_files() -> dict[str, Path]:
    """By name. A file in ./sweeps hides a bundled one."""
    found = [file for folder in (SWEEPS, Path("sweeps")) for file in sorted(folder.glob("*.yaml"))]
    return {file.stem: file for file in found}


def register(arguments: list[str], found: dict[str, Family]) -> None:
    """Adds the models that these arguments name to those `found`."""
    configs = ConfigStore.instance()
    configs.store("lmexp", {"_target_": f"{PLUGIN}.Launcher"}, group="hydra/launcher")
    sweeper = {"_target_": f"{PLUGIN}.Sweeper", "params": None}
    configs.store("lmexp", sweeper, group="hydra/sweeper")
    OmegaConf.register_new_resolver("lmexp_path", os.path.expanduser, replace=True)

    given = dict(argument.partition("=")[::2] for argument in arguments)
    if "sweep" in given:
        raise LmexpError(f"A sweep is added with a plus: -m +sweep={given['sweep']}")
    presets = _names(given.get("experiment", "null"), all_presets())
    models = ",".join(dict.fromkeys(str(defaults(preset)["model"]) for preset in presets))
    per_model = {}
    if "+sweep" in given:
        sweep = _read_sweep(given["+sweep"])
        if "model" in sweep:  # at the top of a file it would name the model, but not load it
            choice = {"hydra": {"sweeper": {"params": {"model": sweep.pop("model")}}}}
            sweep = DictConfig(OmegaConf.merge(choice, sweep))
        per_model = sweep.pop("per_model", {})
        configs.store(given["+sweep"], sweep, group="sweep", package="_global_")
        models = OmegaConf.select(sweep, "hydra.sweeper.params.model", default=models)
    names = _names(given.get("model", models), ["mlp", *families.files()])
    found |= {name: _family(name, given) for name in names if name not in found}
    _register_models(found)
    for name in names:
        own = per_model.get(name.partition("@")[0], {})
        configs.store(name, own, group="per_model", package="_global_")


def _family(name: str, given: dict[str, str]) -> Family:
    """NAME@RUN is the model's files as that run had them."""
    plain, pinned, prefix = name.partition("@")
    if not pinned:
        return families.find(name)
    store = Store(_names(given.get("store", "runs"), [])[0])
    run = store.find(prefix)
    if run.settings["model"] != plain:
        raise LmexpError(f"Run {run.id} has model={run.settings['model']}. Use that name.")
    source = sources.runnable(store, run, given.get("trust_source", "").lower() == "true")
    if plain == "mlp" and source.version != families.MLP.source.version:
        raise LmexpError(f"lmexp's own MLP has changed since run {run.id}. Use that version of it.")
    return families.stored(plain, source)


def _read_sweep(name: str) -> DictConfig:
    files = sweep_files()
    if name not in files:
        raise unknown("sweep", name, files)
    try:
        return DictConfig(OmegaConf.load(files[name]))
    except (YAMLError, OSError, ValueError, OmegaConfBaseException) as error:
        raise LmexpError(f"Cannot read the sweep file {files[name]}: {error}") from error


def _names(text: str, known: list[str]) -> list[str]:
    if text in ("mlp", "null"):  # the usual cases, and the parser takes a while to start
        return [text]
    override = OverridesParser.create().parse_override(f"name={text}")
    if isinstance(pattern := override.value(), Glob):
        return pattern.filter(known)
    if override.is_sweep_override():
        return list(override.sweep_string_iterator())
    return [str(override.value())]


def _register_models(found: dict[str, Family]) -> None:
    """Only these files are executed, so a broken one elsewhere in ./models does no harm. Each job
    accepts the keys of all of them, and keeps its own model's."""
    configs, keys = ConfigStore.instance(), dict[str, None]()
    for name, family in found.items():
        keys |= dict.fromkeys(family.helps())
        if name != "mlp":
            usual = {key: defaults()[key] for key in family.helps() if family is families.MLP}
            node = {"model": name} | usual | family.defaults()
            configs.store(name, node, group="model", package="_global_")
        elif (families.OWN / "mlp.py").exists():
            say_once("Warning: model=mlp is lmexp's own. Rename models/mlp.py to train that file.")
    configs.store("model_keys", keys)
