"""Hydra's errors, in lmexp's words. Hydra tells them apart only in their text."""

import re

from lmexp.errors import LmexpError, unknown
from lmexp.models import parsing
from lmexp.models.parsing import Parts
from lmexp.package import CONF
from lmexp.parts.finding import built_in

LAUNCHERS = (
    "The launchers are lmexp, basic, joblib (pip install '.[joblib]'), and "
    "slurm, submitit_slurm and submitit_local (pip install '.[slurm]')."
)


def explain(error: Exception, parts: Parts) -> LmexpError:
    text = str(error)
    if unknown_key := re.search(r"Could not override '((?!hydra)[^']+)'", text):
        return parsing.unknown_setting(unknown_key[1], _settings_of(parts))
    if unknown_choice := re.search(r"Could not (?:find|load) '([\w/]+)/([^']*)'", text):
        group, name = unknown_choice.groups()
        if (CONF / group).is_dir() and not group.startswith("hydra"):
            return unknown(group, name, built_in(group))
        return LmexpError(f"{unknown_choice[0]}. {LAUNCHERS}")
    if several := re.search(r"Ambiguous value for argument '(.*)'", text):
        return LmexpError(f"{several[1]} gives several values. Add -m to sweep over them.")

    for start_of_the_noise in ("\nConfig search path", "\nSee http"):
        text = text.partition(start_of_the_noise)[0]
    override = getattr(error, "override", None)
    culprit = f" in '{override}'" if override else ""
    advice = "Settings are given as key=value; --help lists them."
    return LmexpError(f"{text.strip()}{culprit}\n{advice}")


def _settings_of(parts: Parts) -> list[str]:
    """Return the settings of the command's parts. With no model among them, it has the MLP."""
    keys = [key for part in parts.values() for key in part.helps()]
    if not any(kind == "model" for kind, _ in parts):
        keys += parsing.MLP_HELPS
    return keys
