"""The text of `python -m lmexp.train --help`."""

from collections.abc import Iterable, Mapping

from lmexp.paths import CONF
from lmexp.spec import SETTINGS
from lmexp.terminal import literal

_EXAMPLES = """\
Train the character-level MLP language model, once or over a sweep.

Examples:
  python -m lmexp.train                                    one run
  python -m lmexp.train -m block_size=2,3,5,8 seed=0,1,2   a sweep, with its verdict
  python -m lmexp.train -m +sweep=context                  a sweep from a file
  python -m lmexp.train experiment=tiny optimizer=adamw schedule=cosine
  python -m lmexp.train task=lr_find                       find a learning rate
  python -m lmexp.train data.path=towns.txt lr=auto        your own words
"""
_ENDING = "`lmexp --help` shows how to read the results, and --hydra-help lists Hydra's own flags."


def help_text(defaults: Mapping[str, object], sweeps: Iterable[str]) -> str:
    settings = [
        f"  {f'{key}={literal(defaults[key])}':<24} {text}" for key, text in SETTINGS.items()
    ]
    groups: dict[str, list[str]] = {}
    for file in sorted(CONF.glob("*/**/*.yaml")):
        groups.setdefault(file.parent.relative_to(CONF).as_posix(), []).append(file.stem)
    choices = [
        f"  {f'{group}=':<24} {', '.join(sorted(names))}"
        for group, names in (groups | {"+sweep": list(sweeps)}).items()
    ]
    return "\n".join(
        [
            _EXAMPLES,
            "Settings, with their defaults:",
            *settings,
            "",
            "Presets:",
            *choices,
            "",
            _ENDING,
        ]
    )
