"""From overrides to validated jobs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.executor import Executor
from lmexp.execution.identity import identify
from lmexp.execution.jobs import Job, TrainingJob, training_jobs
from lmexp.execution.precheck import precheck
from lmexp.execution.workers import Workers
from lmexp.launch import registry
from lmexp.launch.composing import Composer
from lmexp.launch.scripts import ScriptReader
from lmexp.models.parsing import Parser, Parts
from lmexp.reporting import command_lines
from lmexp.settings.options import Options
from lmexp.settings.spec import RunSpec
from lmexp.settings.values import Config, Flat
from lmexp.store import Run, Store, word_lists
from lmexp.wording import by_key, override
from lmexp.workflows.plan import JobFactory


class JobReader:
    """It turns the composed configs of one command into jobs, which must share their options."""

    options: Options  # these two are known from the first config on
    store: Store
    script = None

    def __init__(self, parts: Parts, prechecks: bool = True) -> None:
        self.parser = Parser(parts)
        self._prechecks = prechecks  # False where another process has read the same configs
        self._has_read = False

    def read(self, config: Config, overrides: Sequence[str] = ()) -> TrainingJob:
        spec, options = self.parser(config)
        if not self._has_read:
            self.options = options
            self.store = Store(options.store)
            self._has_read = True
        options.refuse_unless_same(self.options)
        if options.data_id:
            spec = self._on_words(spec, options.data_id)
        if self._prechecks:
            precheck.of_run(spec, options.timeout)
        return replace(identify(spec, self.store), overrides=by_key(overrides))

    def refuse_unused(self) -> None:
        self.parser.refuse_unused()

    def executor(self) -> Executor:
        return Workers(self.options)

    def _on_words(self, spec: RunSpec, data_id: str) -> RunSpec:
        """Return the spec with the data settings that give the words of this id today.

        A printed command names its words by their id, since a path may come to hold others.
        """
        with suppress(LmexpError):
            if load(spec.data).id == data_id:
                return spec
        located = word_lists.locate(self.store, data_id, spec.data)
        if not located:
            word_lists.refuse_misread(self.store, data_id)
            raise LmexpError(
                f"These settings no longer give the words and split of data_id={data_id}. Set "
                "data.path to where they are now, or remove data_id to train on other words."
            )
        return spec.but(data=located.spec)


Reader = JobReader | ScriptReader


@dataclass(frozen=True)
class HydraJobs:
    """The workflows' JobFactory, for a command that Hydra composes."""

    compose: Composer
    reader: Reader
    base: Mapping[str, str] = field(default_factory=dict)  # the overrides that all its jobs share

    def job(self, values: Flat, number: int = 0) -> Job:
        own = {key: override(key, value) for key, value in values.items()}
        overrides = {**self.base, **own}
        return self.from_overrides(list(overrides.values()), number)

    def from_overrides(self, overrides: Sequence[str], number: int = 0) -> Job:
        return self.reader.read(self.compose(overrides, number), overrides)

    def training_job(self, values: Flat) -> TrainingJob:
        """Do as `job` does, for a command that is known to train a model."""
        (job,) = training_jobs([self.job(values)])
        return job

    def with_base(self, overrides: Mapping[str, str]) -> Self:
        return replace(self, base={**self.base, **overrides})

    def as_stored(self, run: Run) -> JobFactory:
        """Return a factory whose jobs have a stored run's settings and files, such as a champion's.

        The run keeps this command's options, and finds its words where this command has them.
        """
        if isinstance(self.reader, ScriptReader):
            return self.reader.as_stored(run)
        words_now = self.training_job({"seed": 0}).spec.data
        data = words_now.model_copy(update={"fraction": run.settings["data.fraction"]})
        settings = command_lines.overrides_of(self.reader.store, run, data)
        overrides = [text for key, text in self.base.items() if is_option(key)]
        overrides += [override(key, value) for key, value in settings.items()]
        overrides = registry.register(overrides, self.reader.parser.known)
        return replace(self, base=by_key(overrides))


def is_option(key: str) -> bool:
    """Say whether the key is one of Options, which change no run's result."""
    return key.partition(".")[0] in Options.model_fields
