"""The defaults and presets in conf/."""

from functools import cache

import yaml

from lmexp.package import CONF
from lmexp.settings.values import Config, Flat, flatten

GROUPS = ("model", "optimizer", "schedule", "loss")  # each choice brings defaults of its own


@cache
def conf_file(name: str) -> Config:
    path = CONF / f"{name}.yaml"
    return yaml.safe_load(path.read_text("utf-8")) if path.exists() else {}


def presets() -> list[str]:
    return sorted(path.stem for path in CONF.glob("experiment/*.yaml"))


def preset_keys(name: str) -> set[str]:
    experiment = conf_file(f"experiment/{name}")
    groups = {key.removeprefix("override /") for e in experiment.get("defaults", []) for key in e}
    return (groups | flatten(experiment).keys()) - {"defaults"}


def defaults(
    preset: str | None = None, chosen: Flat | None = None, own: Flat | None = None
) -> Flat:
    """What Hydra composes for this experiment and these choices of GROUPS."""
    experiment = conf_file(f"experiment/{preset}")
    choices: Flat = {}
    for entry in [*conf_file("config")["defaults"], *experiment.get("defaults", [])]:
        if isinstance(entry, dict):
            choices |= {key.removeprefix("override /"): name for key, name in entry.items()}
    choices |= chosen or {}
    values = flatten(conf_file("config")) | flatten(conf_file("data/names"), "data.")
    values |= flatten(conf_file(f"data/{choices['data']}"), "data.")
    for group in GROUPS:
        values |= flatten(conf_file(f"{group}/{choices[group]}")) | {group: choices[group]}
    return values | (own or {}) | flatten(experiment)


def _overrides(settings: Flat, preset: str | None, own: Flat) -> Flat:
    usual = defaults(preset)
    chosen = {group: settings[group] for group in GROUPS if settings[group] != usual[group]}
    for path in CONF.glob("data/*.yaml"):
        if conf_file(f"data/{path.stem}").get("url") == settings["data.url"] != usual["data.url"]:
            chosen["data"] = path.stem
    base = defaults(preset, chosen, own)
    changed = {key: value for key, value in settings.items() if base.get(key, ...) != value}
    named: Flat = {"experiment": preset} if preset else {}
    return named | chosen | changed


def shortest(settings: Flat, own: Flat) -> Flat:
    """The fewest overrides that give these settings. `own` is the defaults in its parts' files."""
    alike = [name for name in presets() if defaults(name)["model"] == settings["model"]]
    fitting = [name for name in alike if defaults(name)["data.url"] in (None, settings["data.url"])]
    return min((_overrides(settings, name, own) for name in [None, *fitting]), key=len)
