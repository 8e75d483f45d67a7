"""The text of --help, which shows every setting with the value that is in force."""

from collections.abc import Mapping
from typing import cast

from omegaconf import DictConfig, OmegaConf

from lmexp.errors import LmexpError
from lmexp.launch import sweep_files
from lmexp.launch.scripts import FOR_MODELS
from lmexp.models import parsing
from lmexp.models.parsing import Parts
from lmexp.package import CONF
from lmexp.parts import finding
from lmexp.parts.kinds import KINDS
from lmexp.parts.part import Part
from lmexp.settings.defaults import conf_file
from lmexp.settings.options import ScriptOptions
from lmexp.settings.validation import described
from lmexp.settings.values import Config, Flat, flatten
from lmexp.store import SweepKind
from lmexp.wording import literal

ENDING = "`lmexp --help` shows how to read the results, and --hydra-help lists Hydra's own flags."


def help_text(command: SweepKind, chosen: Parts, _root_: DictConfig) -> str:
    """OmegaConf calls this as a resolver, and passes the composed config as `_root_`."""
    values = flatten(cast(Config, OmegaConf.to_container(_root_)))
    lines = [conf_file("help")[command]]
    if "finder.steps" not in values:  # the config of a user's command
        options = {k: text for k, text in described(ScriptOptions).items() if k not in FOR_MODELS}
        lines = [conf_file("help")["script"], *_section("Settings before --", options, values)]
        return "\n".join([*lines, ENDING])
    if values["model"] == "mlp":
        lines += _section("Settings of model=mlp", parsing.MLP_HELPS, values)
    for (kind, name), part in chosen.items():
        lines += _section(f"Settings of {kind}={name}", part.helps(), part.defaults() | values)
    for kind in KINDS:
        for name, path in finding.files(kind).items():
            is_the_users = not path.is_absolute()
            if is_the_users and (kind, name) not in chosen:
                lines += _section_of_file(kind, name)
    lines += _section("Settings of every model", parsing.SHARED, values)
    lines.append("Presets; model=NAME --help has that one's settings:")
    for group, names in _choices().items():
        lines.append(_row(f"{group}=", ", ".join(sorted(names))))
    return "\n".join([*lines, "", ENDING])


def _row(setting: str, text: str) -> str:
    return f"  {setting:<24} {text}".rstrip()


def _section(title: str, helps: Mapping[str, str], values: Flat) -> list[str]:
    rows = [_row(f"{key}={literal(values[key])}", text) for key, text in helps.items()]
    return [f"{title}:", *rows, ""]


def _section_of_file(kind: str, name: str) -> list[str]:
    try:
        part = Part(kind, finding.find(kind, name))
        return _section(f"Settings of {kind}={name}", part.helps(), part.defaults())
    except LmexpError as error:
        return [f"{kind}={name} cannot be used: {error}", ""]


def _choices() -> dict[str, list[str]]:
    """Return the names that each config group can take."""
    choices: dict[str, list[str]] = {}
    for file in sorted(CONF.glob("*/**/*.yaml")):
        group = file.parent.relative_to(CONF).as_posix()
        choices.setdefault(group, []).append(file.stem)
    for kind in KINDS:
        choices[kind] += finding.files(kind)
    choices["+sweep"] = list(sweep_files.paths())
    return choices
