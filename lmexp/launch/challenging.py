"""What surrounds a challenge's workflow: a challenger that does not load, and revert=true.

Hydra cannot compose a command whose files are broken, so the options are composed without them.
"""

import time
from collections.abc import Callable
from itertools import takewhile
from typing import cast

import hydra
from omegaconf import OmegaConf

from lmexp import process
from lmexp.errors import LmexpError
from lmexp.launch.arguments import MULTIRUN_FLAGS
from lmexp.launch.hydra_state import HYDRA_VERSION, fresh_hydra
from lmexp.launch.jobs import is_option
from lmexp.package import CONF
from lmexp.parts.blame import PartError
from lmexp.settings.options import Options
from lmexp.settings.validation import validated
from lmexp.settings.values import Config
from lmexp.store import Store
from lmexp.terminal import show
from lmexp.wording import by_key
from lmexp.workflows.challenge import record_broken_challenger
from lmexp.workflows.plan import Ending
from lmexp.workflows.revert import Reverter


def run_safely(arguments: list[str], challenge: Callable[[], Ending | None]) -> Ending | None:
    """Carry out the challenge that these arguments ask for, and then any revert."""
    own_arguments = takewhile(lambda word: word != "--", arguments)
    overrides = [word for word in own_arguments if word not in MULTIRUN_FLAGS]
    if any(word.startswith("-") for word in overrides):  # such as --help, which challenges nothing
        return challenge()

    began = time.monotonic()
    reverter = _reverter(overrides)
    try:
        ending = challenge()
    except PartError as error:
        process.raise_if_interrupted()
        record = record_broken_challenger(_options(overrides), str(error), began)
        revert_lines = reverter.after(record) if reverter else []
        raise LmexpError("\n".join([str(error), *revert_lines])) from error
    process.raise_if_interrupted()
    if reverter and ending and ending.challenge:
        for line in reverter.after(ending.challenge):
            show(line)
    return ending


def _reverter(overrides: list[str]) -> Reverter | None:
    if "revert" not in by_key(overrides):
        return None
    options = _options(overrides)
    if not options.revert:
        return None
    return Reverter.before_challenge(Store(options.store), options)


def _options(overrides: list[str]) -> Options:
    """Return the command's options, without loading any of the user's files."""
    by_name = by_key(overrides)
    given = [text for key, text in by_name.items() if is_option(key)]
    with (
        fresh_hydra(given, {}) as words,
        hydra.initialize_config_dir(str(CONF), version_base=HYDRA_VERSION),
    ):
        config = hydra.compose("config", words)
        for key, text in by_name.items():
            if not is_option(key) and key.isidentifier():  # as for name=${model}
                OmegaConf.update(config, key, text.partition("=")[2], merge=False, force_add=True)
        values = {key: config[key] for key in Options.model_fields}
        values["wandb"] = OmegaConf.to_container(config.wandb, resolve=True)
    return validated(Options, cast(Config, values))
