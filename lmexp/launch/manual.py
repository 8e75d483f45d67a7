"""The text of --help."""

from collections.abc import Callable, Mapping

from omegaconf import DictConfig, OmegaConf

from lmexp.errors import LmexpError
from lmexp.launch.configs import sweep_files
from lmexp.models import families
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


def resolver(kind: str) -> Callable[[DictConfig], str]:
    """Hydra calls it with the composed config, so that it shows the values in force."""

    def text(_root_: DictConfig) -> str:
        settings = OmegaConf.to_container(_root_)
        assert isinstance(settings, dict)
        return _text(
            {"tune": _TUNE, "challenge": _CHALLENGE}.get(kind, _TRAIN),
            flatten({str(k): v for k, v in settings.items()}),
        )

    return text


def _settings(title: str, helps: Mapping[str, str], values: Flat) -> list[str]:
    rows = [f"  {f'{key}={literal(values[key])}':<24} {text}" for key, text in helps.items()]
    return [f"{title}:", *map(str.rstrip, rows), ""]


def _text(opening: str, values: Flat) -> str:
    chosen, files = str(values["model"]).partition("@")[0], families.files()
    lines = [
        opening,
        *_settings(f"Settings of model={chosen}", families.find(chosen).helps(), values),
    ]
    for name in (n for n, path in files.items() if path.parent == families.OWN and n != chosen):
        try:
            family = families.find(name)
            lines += _settings(f"Settings of model={name}", family.helps(), family.defaults())
        except LmexpError as error:
            lines += [f"model={name} cannot be used: {error}", ""]
    lines += _settings("Settings of every model", families.SHARED, values)

    groups: dict[str, list[str]] = {}
    for file in sorted(CONF.glob("*/**/*.yaml")):
        groups.setdefault(file.parent.relative_to(CONF).as_posix(), []).append(file.stem)
    groups |= {"model": ["mlp", *files], "+sweep": list(sweep_files())}
    choices = [f"  {f'{group}=':<24} {', '.join(sorted(names))}" for group, names in groups.items()]
    return "\n".join(
        [*lines, "Presets; model=NAME --help has that model's settings:", *choices, "", _ENDING]
    )
