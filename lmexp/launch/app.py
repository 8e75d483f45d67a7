"""Carry out a command line through Hydra, in this process."""

from functools import partial

import hydra
from omegaconf import OmegaConf

from lmexp.commands.outputs import StartAgain
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.launch import scripts
from lmexp.launch.challenging import run_safely
from lmexp.launch.command import Abort, Command
from lmexp.launch.composing import resolved
from lmexp.launch.help import help_text
from lmexp.launch.hydra_state import HYDRA_VERSION, fresh_hydra
from lmexp.launch.jobs import JobReader
from lmexp.models.parsing import Parser, Parts
from lmexp.package import CONF, refresh
from lmexp.settings.spec import RunSpec
from lmexp.store import SweepKind
from lmexp.terminal import say, say_once
from lmexp.workflows.plan import Ending, raise_if_runs_failed

MOST_RESTARTS = 3  # after a script has turned out to overwrite one of the user's files


def run(
    arguments: list[str],
    kind: SweepKind = SweepKind.GRID,
    *,
    quiet: bool = False,
    parts: Parts | None = None,
) -> Ending | None:
    """Run the command, and return how it ended, or None if Hydra only had to print something.

    A search always gets -m. With -m, Hydra calls lmexp's Sweeper in plugins.py, which hands over to
    multirun.py. Without it, Hydra calls the Command. Either way the Command has the `ending`.

    `parts` are the classes and functions that a caller from Python gave in place of names.
    """
    _forget_the_last_command()
    through_hydra = partial(_run_hydra, arguments, kind, quiet, parts or {})
    is_challenge = kind is SweepKind.CHALLENGE
    ending = run_safely(arguments, through_hydra) if is_challenge else through_hydra()
    if ending and ending.challenge:  # a failed run need not fail a challenge; its verdict decides
        if ending.challenge.outcome == "failed" and quiet:
            raise LmexpError(ending.challenge.lines[0])
    elif ending:
        raise_if_runs_failed(ending.results, with_reasons=quiet)
    return ending


def _run_hydra(arguments: list[str], kind: SweepKind, quiet: bool, parts: Parts) -> Ending | None:
    if kind.is_search:
        arguments = ["-m", *arguments]
    OmegaConf.register_new_resolver("lmexp_help", partial(help_text, kind, parts), replace=True)
    for _ in range(MOST_RESTARTS):
        try:
            return _carry_out(arguments, kind, quiet, parts).ending
        except StartAgain as reason:
            say(f"{reason} Starting again without it.")
    return _carry_out(arguments, kind, quiet, parts).ending


def _carry_out(arguments: list[str], kind: SweepKind, quiet: bool, parts: Parts) -> Command:
    arguments, template = scripts.split(arguments)
    reader = scripts.ScriptReader(template, kind) if template else JobReader(parts)
    folder, name = (None, scripts.CONFIG) if template else (str(CONF), "config")
    try:
        with fresh_hydra(arguments, parts, template), Command(kind, reader, quiet) as command:
            hydra.main(folder, name, version_base=HYDRA_VERSION)(command)()
    except Abort as abort:
        raise abort.error from abort.error.__cause__
    return command


def compose_spec(arguments: list[str]) -> RunSpec:
    """Return the settings of the one run that these overrides describe."""
    parts: Parts = {}
    with (
        fresh_hydra(arguments, parts) as overrides,
        hydra.initialize_config_dir(str(CONF), version_base=HYDRA_VERSION),
    ):
        config = resolved(hydra.compose("config", overrides))
        spec, _ = Parser(parts)(config)
        return spec


def _forget_the_last_command() -> None:
    """Clear the caches, since in a notebook files may have changed between two commands."""
    load.cache_clear()
    say_once.cache_clear()
    refresh()
