"""A command line with `--`, in which the user's own command takes the place of a model."""

import json
import math
import re
import sys
from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from lmexp.commands.selection import Selector
from lmexp.commands.template import Template, value_of
from lmexp.direction import higher_is_better
from lmexp.errors import LmexpError
from lmexp.execution.executor import Executor
from lmexp.execution.script_jobs import ScriptFiles, ScriptJob, StoredJobs, script_job
from lmexp.execution.script_workers import ScriptWorkers
from lmexp.launch import registry, sweep_files
from lmexp.launch.arguments import NEEDS_NO_QUOTES, as_plain_text
from lmexp.settings.defaults import conf_file
from lmexp.settings.options import ScriptOptions
from lmexp.settings.validation import described, validated
from lmexp.settings.values import Config, Value
from lmexp.store import Run, Store, SweepKind
from lmexp.store.records import Script
from lmexp.terminal import say_once
from lmexp.tracking.scripts import ScriptWandb
from lmexp.wording import by_key, some_of
from lmexp.workflows.history import DEFAULT_SERIES

CONFIG = "lmexp_script"
FOR_MODELS = ("data_id", "checkpoint_seconds", "wandb.weights")
# A run's row in a listing has these beside its settings, and Hydra has a use for the others.
_RESERVED = ("id", "status", "score", "seconds", "date", "sweep", "source", "command", "task")
_RESERVED_BY_HYDRA = ("hydra", "defaults", "experiment", "job")
_READ_AS_ANOTHER_TEXT = re.compile(r"(?i)true|false|null|none|[+-]?(inf|nan)|\+.*|[\d.]+_[\d_.]*")


def split(arguments: Sequence[str]) -> tuple[list[str], Template | None]:
    """Part lmexp's own arguments from the user's command, if there is one."""
    if "--" not in arguments:
        return list(arguments), None
    if sys.platform == "win32":
        raise LmexpError("A command after -- needs Linux or macOS. On Windows, use WSL.")
    place = list(arguments).index("--")
    return list(arguments[:place]), Template.of(arguments[place + 1 :])


def register(arguments: list[str], template: Template) -> None:
    """Give Hydra a config of lmexp's options and the command's settings, and nothing of conf/.

    So the command may have settings named model or data.
    """
    _refuse_reserved_names(template)
    registry.register_plugins()
    configs = ConfigStore.instance()
    main = conf_file("config")
    config: dict[str, Any] = {key: main.get(key) for key in ScriptOptions.model_fields}
    config |= {"eps": None, "seed": 0, "hydra": main["hydra"]}
    for key in template.keys:
        default = template.defaults.get(key)
        if default is not None:
            config[key] = value_of(default)
        elif key != "seed":
            config[key] = "???"  # which OmegaConf reads as missing
    of_hydra = [entry for entry in main["defaults"] if "hydra/" in str(entry)]
    configs.store(CONFIG, {"defaults": ["_self_", *of_hydra]} | config)
    configs.store("slurm", conf_file("hydra/launcher/slurm"), group="hydra/launcher")

    given = list(by_key([word for word in arguments if "=" in word and word[0] != "-"]))
    for word in arguments:
        if word.startswith("+sweep="):
            name = word.removeprefix("+sweep=")
            sweep = sweep_files.read(name).config
            configs.store(name, sweep, group="sweep", package="_global_")
            given += [str(key) for key in [*sweep, *sweep.hydra.sweeper.params]]
    _refuse_unused_keys(given, template)
    _refuse_missing_values(given, template)


def with_values_kept(arguments: list[str], template: Template) -> list[str]:
    """Quote the values that Hydra would refuse, or would hand on in another spelling."""
    kept = []
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key in template.keys and key not in ("lr", "seed"):
            argument = f"{key}={_kept(value)}"
        elif key == "metric" and value and not NEEDS_NO_QUOTES.fullmatch(value):
            is_one_word = re.fullmatch(r"[A-Za-z][\w/]*", value, re.ASCII)
            if not is_one_word or _READ_AS_ANOTHER_TEXT.fullmatch(value):
                argument = f"metric={as_plain_text(value)}"
        kept.append(argument)
    return kept


def _kept(value: str) -> str:
    if ("${" in value or "\\" in value) and "','" not in value:
        return as_plain_text(value)
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return as_plain_text(value)
    if value.startswith(("'", '"')) or re.match(r"\w+\(", value):
        return value  # it is quoted already, or is one of Hydra's functions
    if value.startswith(("[", "{")):
        is_nested = "[[" in value or "[{" in value
        lists = [value] if is_nested else re.split(r"(?<=[\]}]),(?=[\[{])", value)
        return ",".join(map(as_plain_text, lists))
    return ",".join(map(_spelled_as_typed, value.split(",")))


def _spelled_as_typed(text: str) -> str:
    is_hydras_own = text in ("true", "false", "null")
    if text != text.strip() or (_READ_AS_ANOTHER_TEXT.fullmatch(text) and not is_hydras_own):
        return as_plain_text(text)
    return text


def _refuse_reserved_names(template: Template) -> None:
    for key in template.keys:
        if key in (*ScriptOptions.model_fields, *_RESERVED, *_RESERVED_BY_HYDRA):
            raise LmexpError(
                f"{{{key}}} cannot be a setting of the command, since lmexp has its own {key}. "
                f"Give it another name, such as {{script_{key}}}."
            )


def _refuse_unused_keys(given: Sequence[str], template: Template) -> None:
    options = [key for key in described(ScriptOptions) if key not in FOR_MODELS]
    for key in given:
        is_known = key in (*template.keys, *options, "sweep", "wandb")
        if not is_known and not key.startswith("hydra"):
            raise LmexpError(
                f"The command does not use {key}, so it would change nothing. Put {{{key}}} where "
                f"the script takes it. The command's settings are: {', '.join(template.keys)}."
            )


def _refuse_missing_values(given: Sequence[str], template: Template) -> None:
    for key in template.keys:
        if key != "seed" and template.defaults[key] is None and key not in given:
            start = "lmexp is to start from" if key == "lr" else "it has by default"
            raise LmexpError(
                f"{{{key}}} has no value. Give {key}=VALUE before --, or write {{{key}=VALUE}} "
                f"with the value that {start}. If it is no setting, put a space inside its braces."
            )


class ScriptReader:
    """It turns the composed configs of one command into jobs, as JobReader does for a model."""

    def __init__(self, template: Template, kind: SweepKind) -> None:
        if kind is SweepKind.TUNE:
            raise LmexpError(
                "lmexp.tune searches the settings of lmexp's own models, and cannot take a "
                "command. Sweep yours with: python -m lmexp.train -m KEY=A,B,C settle=true -- ..."
            )
        self._template = template
        self._kind = kind
        self._has_read = False

    def read(self, config: Config, overrides: Sequence[str] = ()) -> ScriptJob:
        options = validated(ScriptOptions, {key: config[key] for key in ScriptOptions.model_fields})
        if not self._has_read:
            self.options = options
            self.store = Store(options.store)
            self.script = self._script()
            self._files = ScriptFiles(Selector(self.store))
            self._has_read = True
        options.refuse_unless_same(self.options)

        settings = {key: _checked(key, config[key]) for key in self._template.keys}
        selection = self._files.today(self.script, settings)
        if selection.left_out:
            names = some_of(selection.left_out)
            say_once(f"Left out of the runs' copies as logs, notes or outputs: {names}.")
        return script_job(self.script, selection, settings, by_key(overrides))

    def refuse_unused(self) -> None:
        """That was done before Hydra began."""

    def executor(self) -> Executor:
        return ScriptWorkers(self.options, ScriptWandb(self.options.wandb.mode))

    def as_stored(self, run: Run) -> StoredJobs:
        return self._files.as_stored(run, self.options.trust_source)

    def _script(self) -> Script:
        """A series has one metric, which its later challenges need not repeat."""
        metric = self.options.metric
        maximize = self.options.maximize
        if earlier := self._script_of_the_series():
            differs = metric not in (None, earlier.metric) or maximize not in (
                None,
                earlier.maximize,
            )
            if differs:
                raise LmexpError(
                    f"This series has metric={earlier.metric} and "
                    f"maximize={str(earlier.maximize).lower()}. Leave those out, or start "
                    "another series with name=."
                )
            return Script(list(self._template.words), earlier.metric, earlier.maximize)
        if metric is None:
            raise LmexpError(
                "Say which number is the score, by the name that the script prints before it or "
                "logs to wandb. For example, put metric=val_loss before --."
            )
        higher = higher_is_better(metric, maximize, "Add maximize=true or maximize=false.")
        return Script(list(self._template.words), metric, higher)

    def _script_of_the_series(self) -> Script | None:
        if self._kind is not SweepKind.CHALLENGE:
            return None
        for series in self.store.all_series():
            if series.name == (self.options.name or DEFAULT_SERIES) and series.champion:
                return series.script
        return None


def _checked(key: str, value: Any) -> Value:
    if key == "seed" and (type(value) is not int or value < 0):
        raise LmexpError(f"seed={value} is not valid. Give a whole number from 0.")
    if key == "lr":
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise LmexpError(f"lr={value} is not valid. Give a number above 0, such as 3e-4.")
        return float(value)
    if isinstance(value, list | dict):  # from a sweep file
        return json.dumps(value, separators=(",", ":"))
    if "\0" in str(value) or (isinstance(value, float) and not math.isfinite(value)):
        raise LmexpError(f"{key} cannot have that value. For inf or nan, put it in quotes.")
    return value
