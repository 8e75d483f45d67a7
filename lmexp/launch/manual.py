"""The text of --help."""

from collections.abc import Callable, Mapping

from omegaconf import DictConfig, OmegaConf

from lmexp.errors import LmexpError
from lmexp.launch.configs import sweep_files
from lmexp.models import families
from lmexp.models.families import Parts
from lmexp.parts import part
from lmexp.parts.part import KINDS, Part
from lmexp.paths import CONF
from lmexp.settings.fields import Flat, flatten
from lmexp.terminal import literal

_TRAIN = """\
Train the character-level MLP language model, once or over a sweep.

Examples:
  python -m lmexp.train                                      one run
  python -m lmexp.train -m block_size=2,3,5,8 settle=true    go on until the answer is settled
  python -m lmexp.train -m +sweep=context                    a sweep from a file
  python -m lmexp.train -m model=mlp,lstm optimizer=adamw    compare families, or ./models/NAME.py
  python -m lmexp.train task=lr_find                         find a learning rate
  python -m lmexp.challenge model=mine                       is it better than the best so far?
  python -m lmexp.tune data.path=towns.txt                   a good model for your own words
"""
_TUNE = """\
Find a good model for a word list, within `budget` seconds. A setting that you give is held fixed,
and a list or a range replaces the one in conf/tune.yaml.

Examples:
  python -m lmexp.tune data.path=towns.txt budget=60
  python -m lmexp.tune n_layers=1 activation=relu,gelu 'n_hidden=range(32,257)'
  python -m lmexp.tune model=lstm 'lr=tag(log,interval(0.001,0.03))'
"""
_CHALLENGE = """\
Set the settings and files, as they are now, against the champion of the series `name`, each at its
own best rate. The exit code is 0 if they become the champion, and 3 if not.

Examples:
  python -m lmexp.challenge steps=2000                    the first becomes the champion
  python -m lmexp.challenge steps=2000 model=residual     run it again after each edit
"""
_ENDING = "`lmexp --help` shows how to read the results, and --hydra-help lists Hydra's own flags."


def resolver(kind: str, chosen: Parts) -> Callable[[DictConfig], str]:
    """Hydra calls it with the composed config, so that it shows the values in force."""

    def text(_root_: DictConfig) -> str:
        settings = OmegaConf.to_container(_root_)
        assert isinstance(settings, dict)
        opening = {"tune": _TUNE, "challenge": _CHALLENGE}.get(kind, _TRAIN)
        return _text(opening, flatten({str(k): v for k, v in settings.items()}), chosen)

    return text


def _settings(title: str, helps: Mapping[str, str], values: Flat) -> list[str]:
    rows = [f"  {f'{key}={literal(values[key])}':<24} {text}" for key, text in helps.items()]
    return [f"{title}:", *map(str.rstrip, rows), ""]


def _text(opening: str, values: Flat, chosen: Parts) -> str:
    lines = [opening]
    if values["model"] == "mlp":
        lines += _settings("Settings of model=mlp", families.MLP_HELPS, values)
    for (kind, name), own in chosen.items():
        lines += _settings(f"Settings of {kind}={name}", own.helps(), own.defaults() | values)
    for kind in KINDS:
        for name in (n for n, path in part.files(kind).items() if not path.is_absolute()):
            try:
                if (kind, name) not in chosen:
                    own = Part(kind, part.find(kind, name))
                    lines += _settings(f"Settings of {kind}={name}", own.helps(), own.defaults())
            except LmexpError as error:
                lines += [f"{kind}={name} cannot be used: {error}", ""]
    lines += _settings("Settings of every model", families.SHARED, values)
    groups: dict[str, list[str]] = {}
    for file in sorted(CONF.glob("*/**/*.yaml")):
        groups.setdefault(file.parent.relative_to(CONF).as_posix(), []).append(file.stem)
    groups |= {kind: [*groups[kind], *part.files(kind)] for kind in KINDS}
    groups["+sweep"] = list(sweep_files())
    choices = [f"  {f'{group}=':<24} {', '.join(sorted(names))}" for group, names in groups.items()]
    return "\n".join(
        [*lines, "Presets; model=NAME --help has that one's settings:", *choices, "", _ENDING]
    )
