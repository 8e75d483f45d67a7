"""lmexp reads conf/ without Hydra to print commands, and must read it as Hydra does."""

import pytest

from lmexp.launch.app import compose_spec
from lmexp.package import CONF
from lmexp.settings.defaults import GROUPS, defaults, presets

MLP_PRESETS = [preset for preset in presets() if defaults(preset)["model"] == "mlp"]
CHOICES = [
    {group: file.stem} for group in (*GROUPS, "data") for file in sorted(CONF.glob(f"{group}/*"))
]
CASES = [
    *((preset, {}) for preset in MLP_PRESETS),
    *((None, choice) for choice in CHOICES),
    ("best", {"optimizer": "sgd", "schedule": "step", "data": "brown"}),
]


@pytest.mark.parametrize(("preset", "choices"), CASES, ids=str)
def test_the_defaults_are_what_hydra_composes(preset, choices):
    overrides = [f"{group}={name}" for group, name in choices.items()]
    if preset:
        overrides.append(f"experiment={preset}")
    composed = compose_spec(overrides).flat()
    read = defaults(preset, choices)
    assert {key: read[key] for key in composed} == composed
