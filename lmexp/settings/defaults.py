"""The defaults and presets in conf/, and the fewest overrides that lead from them to a run.

Hydra composes the settings that train. This file reads the same YAML without it, because printing
one run's command compares some twenty compositions: that takes 0.04 s here, while Hydra takes 0.2 s
to import and as long again for each. tests/test_defaults.py checks that the two agree.
"""

from functools import cache

import yaml

from lmexp.package import CONF
from lmexp.settings.values import Config, Flat, flatten

GROUPS = ("model", "optimizer", "schedule", "loss")  # each choice brings defaults of its own


@cache
def conf_file(name: str) -> Config:
    """Return the content of conf/NAME.yaml. It is empty for a user's part, which has no file."""
    path = CONF / f"{name}.yaml"
    if not path.exists():
        return {}
    return yaml.safe_load(path.read_text("utf-8"))


def presets() -> list[str]:
    """Return the names that `experiment=` takes."""
    return sorted(path.stem for path in CONF.glob("experiment/*.yaml"))


def _values_in(name: str, prefix: str = "") -> Flat:
    """Return the settings that a file of conf/ gives values to."""
    values = {key: value for key, value in conf_file(name).items() if key != "defaults"}
    return flatten(values, prefix)


def _choices_in(name: str) -> Flat:
    """Return the choice that a file's defaults list makes for each config group."""
    choices: Flat = {}
    for entry in conf_file(name).get("defaults", []):
        if not isinstance(entry, dict):  # such as _self_
            continue
        for group, choice in entry.items():
            choices[group.removeprefix("override /")] = choice
    return choices


def preset_keys(preset: str) -> set[str]:
    """Return the settings and the groups that a preset decides."""
    name = f"experiment/{preset}"
    return {*_choices_in(name), *_values_in(name)}


def defaults(
    preset: str | None = None, choices: Flat | None = None, part_defaults: Flat | None = None
) -> Flat:
    """Return what Hydra composes for this preset and these choices of config groups.

    `part_defaults` holds the defaults in the files of the chosen parts.
    """
    preset_file = f"experiment/{preset}"
    choices = _choices_in("config") | _choices_in(preset_file) | (choices or {})

    values = _values_in("config")
    values |= _values_in("data/names", "data.")  # which every other file of its group extends
    values |= _values_in(f"data/{choices['data']}", "data.")
    for group in GROUPS:
        values |= _values_in(f"{group}/{choices[group]}")
        values[group] = choices[group]
    values |= part_defaults or {}
    values |= _values_in(preset_file)
    return values


def shortest(settings: Flat, part_defaults: Flat) -> Flat:
    """Return the fewest overrides that give these settings, with a preset if one helps."""
    starts = [None, *(preset for preset in presets() if _suits(preset, settings))]
    candidates = [_overrides_from(preset, settings, part_defaults) for preset in starts]
    return min(candidates, key=len)


def _suits(preset: str, settings: Flat) -> bool:
    """Say whether a preset is for the same model, and for the same data if it names any."""
    values = defaults(preset)
    same_model = values["model"] == settings["model"]
    return same_model and values["data.url"] in (None, settings["data.url"])


def _overrides_from(preset: str | None, settings: Flat, part_defaults: Flat) -> Flat:
    """Return the overrides that lead from a preset, or from no preset, to these settings."""
    choices = _choices_for(settings, defaults(preset))
    implied = defaults(preset, choices, part_defaults)

    overrides: Flat = {"experiment": preset} if preset else {}
    overrides |= choices
    for key, value in settings.items():
        if key not in implied or implied[key] != value:
            overrides[key] = value
    return overrides


def _choices_for(settings: Flat, start: Flat) -> Flat:
    """Return the choices of config groups in which these settings differ from `start`."""
    choices = {group: settings[group] for group in GROUPS if settings[group] != start[group]}
    if settings["data.url"] == start["data.url"]:
        return choices
    for path in CONF.glob("data/*.yaml"):  # a run does not record this choice, but its URL tells
        if conf_file(f"data/{path.stem}").get("url") == settings["data.url"]:
            choices["data"] = path.stem
    return choices
