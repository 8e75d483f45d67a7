"""Jobs that run a user's command: from its files as they are now, or as a stored run had them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lmexp.commands import secrets, seeds, trust
from lmexp.commands.selection import Selection, Selector
from lmexp.commands.template import Template
from lmexp.errors import LmexpError
from lmexp.execution.identity import run_id
from lmexp.execution.jobs import Job
from lmexp.package import digest, source_hash
from lmexp.settings.values import Flat
from lmexp.store import Run, snapshots
from lmexp.store.records import Script
from lmexp.wording import override, some_of


@dataclass(frozen=True, eq=False, kw_only=True)
class ScriptJob(Job):
    """A job in which a user's command runs, in a copy of their files."""

    script: Script
    selection: Selection

    def but(self, **values: float) -> "ScriptJob":
        return script_job(self.script, self.selection, self.settings | values)


def script_job(
    script: Script, selection: Selection, settings: Flat, overrides: Mapping[str, str] | None = None
) -> ScriptJob:
    """The id has the arguments as the script gets them, so another default alone is no change."""
    arguments = Template.of(script.words).filled(settings)
    scoring = [script.metric, script.maximize]
    reading = source_hash("commands/readings.py")
    code = json.dumps([arguments, selection.snapshot.code_id, scoring, reading])
    return ScriptJob(
        id=run_id(settings, selection.snapshot.data_id, code),
        settings=settings,
        scored_on=digest(json.dumps(scoring)),
        overrides=overrides or {},
        script=script,
        selection=selection,
    )


@dataclass
class ScriptFiles:
    """The files of one lmexp command's jobs. A setting may name a file, and so change them."""

    selector: Selector
    _today: dict[tuple[str, ...], Selection] = field(default_factory=dict)

    def today(self, script: Script, settings: Flat) -> Selection:
        arguments = Template.of(script.words).without_numbers(settings)
        if arguments not in self._today:
            secrets.refuse_keys_in([*script.words, *Template.of(script.words).filled(settings)])
            selection, mentions = self.selector.today(arguments)
            seeds.refuse_without_a_seed(Template.of(script.words), mentions)
            trust.trust(arguments, selection.snapshot)
            self._today[arguments] = selection
        return self._today[arguments]

    def as_stored(self, run: Run, trusted: bool) -> "StoredJobs":
        assert run.script
        arguments = Template.of(run.script.words).without_numbers(run.settings)
        stored = snapshots.of_run(self.selector.store, run)
        if not (trusted or trust.is_trusted(arguments, stored)):
            raise LmexpError(
                f"Run {run.id} would have to run again, and its command and files were never "
                f"yours. Read them with `lmexp show {run.id}`. To run them, add trust_source=true."
            )
        selection = self.selector.as_stored(arguments, stored)
        changed = stored.changed_data(selection.snapshot)
        changed_code = [path for path in changed if path in selection.unstored_code]
        if changed_code:
            raise LmexpError(
                f"The champion cannot run as it was: {some_of(changed_code)} has changed, and the "
                "store has no copy of code that git ignores or that lies outside the project. "
                "Undo that change, or bring the code into the project and give a new name=."
            )
        return StoredJobs(run.script, selection, run.settings)


@dataclass(frozen=True)
class StoredJobs:
    """The workflows' JobFactory for a champion, whose command need not be today's."""

    script: Script
    selection: Selection
    settings: Flat

    def job(self, values: Flat, number: int = 0) -> ScriptJob:
        known = {key: value for key, value in values.items() if key in self.settings}
        overrides = {key: override(key, value) for key, value in known.items()}
        return script_job(self.script, self.selection, self.settings | known, overrides)

    def as_stored(self, run: Run) -> "StoredJobs":
        """The run must have these same files."""
        return replace(self, settings=run.settings)
