"""Run a user's command once, and find out what it scored."""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Protocol

from lmexp.commands import named_paths, variables
from lmexp.commands.outputs import Outputs
from lmexp.commands.project import file_at
from lmexp.commands.readings import NoScore, Reading, Readings, never_seen, plain
from lmexp.commands.running import NOT_THE_SCRIPTS_DOING, ScriptProcess, ending_of
from lmexp.commands.secrets import Secrets
from lmexp.commands.template import Template
from lmexp.commands.workspace import Workspace
from lmexp.execution.script_jobs import ScriptJob
from lmexp.store import Store, Tracking
from lmexp.store.records import Status
from lmexp.wording import some_of

POLL_SECONDS = 0.1
PROGRESS_SECONDS = 0.5
LAST_LINES = 12  # of a failed run's output, which its error shows
LONGEST_SHOWN_LINE = 300


class OwnWandb(Protocol):
    """What lmexp needs of wandb for a script that logs there itself."""

    def variables(self, tracking: Tracking, folder: Path) -> dict[str, str]:
        """Return the variables that put the script's run in this folder and the sweep's group."""

    def readings(self, folder: Path, metric: str) -> Readings:
        """Return the numbers of the run that the script has logged anywhere under the folder."""


class Stopped(Exception):
    """The sweep is ending."""


@dataclass
class Attempt:
    """What one process of the script gave."""

    status: Status
    seconds: float
    log: bytes
    curve: list[Reading] = field(default_factory=list)
    printed: str | None = None  # a hash of all its scores
    error: str | None = None
    note: str | None = None  # why a crash counts as divergence
    crashed: bool = False  # whether the script ended itself, so that its rate may be to blame
    lacks_the_metric: bool = False


@dataclass
class Worker:
    """It runs one process at a time, in a copy of the files that is its own."""

    store: Store
    wandb: OwnWandb
    share: Mapping[str, str]  # the variables that give it its threads and its GPU
    timeout: float | None
    stopping: Event
    workspace: Workspace | None = None

    def attempt(
        self, job: ScriptJob, tracking: Tracking, on_value: Callable[[float], None]
    ) -> Attempt:
        workspace = self._workspace_for(job)
        root = job.selection.root
        outputs = Outputs.of(self.store, root)
        suspects = {path: file_at(root / path) for path in outputs.suspects}
        shared_files = named_paths.files_in(job.selection.shared_places)

        began = time.monotonic()
        process = self._start(job, tracking, workspace)
        try:
            ended_in_time = self._follow(process, job.script.metric, began, on_value)
        finally:
            status = process.end()
        seconds = time.monotonic() - began

        named_paths.refuse_writes(shared_files, job.selection.shared_places)
        if overwritten := workspace.overwritten_data():
            raise Outputs.of(self.store, root).suspect(overwritten)
        if suspects and job.selection.data.keys().isdisjoint(suspects):
            changed = [path for path, before in suspects.items() if file_at(root / path) != before]
            outputs.check_suspects([*changed, *workspace.written()])

        attempt = Attempt("failed", seconds, self.secrets(job).hidden_in(process.log))
        if not ended_in_time:
            attempt.error = _with_last_lines(f"it ran past timeout={self.timeout:g}", attempt, job)
        elif status:
            attempt.error = _with_last_lines(ending_of(status), attempt, job)
            attempt.crashed = status not in NOT_THE_SCRIPTS_DOING
        else:
            self._score(attempt, job, process.readings, workspace)
        return attempt

    def secrets(self, job: ScriptJob) -> Secrets:
        selection = job.selection
        return Secrets(os.environ, [selection.root / path for path in selection.secret_files])

    def close(self) -> None:
        if self.workspace:
            self.workspace.close()
            self.workspace = None

    def _workspace_for(self, job: ScriptJob) -> Workspace:
        if not self.workspace or self.workspace.selection != job.selection:
            self.close()
            self.workspace = Workspace(self.store, job.selection)
        self.workspace.prepare()
        return self.workspace

    def _start(self, job: ScriptJob, tracking: Tracking, workspace: Workspace) -> ScriptProcess:
        filled = Template.of(job.script.words).filled(job.settings, str(workspace.out))
        arguments = [workspace.moved_in(argument) for argument in filled]
        seed = job.settings["seed"]
        assert isinstance(seed, int)
        environment = variables.of_run(workspace, seed) | dict(self.share)
        environment |= self.wandb.variables(tracking, workspace.wandb_folder)
        return ScriptProcess(arguments, workspace.folder, environment)

    def _follow(
        self, process: ScriptProcess, metric: str, began: float, on_value: Callable[[float], None]
    ) -> bool:
        """Read until the script ends, and say whether it did so within the timeout."""
        deadline = began + (self.timeout or math.inf)
        last_told = began
        while process.read(POLL_SECONDS):
            now = time.monotonic()
            if self.stopping.is_set():
                raise Stopped
            if now > deadline:
                return False
            if now - last_told > PROGRESS_SECONDS:
                last_told = now
                latest = process.readings.latest(metric)
                if latest is not None:
                    on_value(latest)
        return True

    def _score(
        self, attempt: Attempt, job: ScriptJob, printed: Readings, workspace: Workspace
    ) -> None:
        metric = job.script.metric
        try:
            readings = printed
            name = printed.name_for(metric)
            if name is None:
                readings = self.wandb.readings(workspace.top, metric)
                name = readings.name_for(metric)
            if name is None:
                attempt.crashed = True  # it may have given up early, with status 0
                raise never_seen(metric, [*printed.by_name, *readings.by_name])
        except NoScore as reason:
            attempt.error = self.secrets(job).hidden_in(str(reason).encode()).decode()
            attempt.lacks_the_metric = True
            return
        # A shell's status is that of its last command, such as tee or echo.
        may_hide_a_crash = not Path(job.script.words[0]).name.startswith("python")
        if may_hide_a_crash and readings.shows_a_crash_after(name):
            ending = "it exited with status 0, but printed a crash after its last score"
            attempt.error = _with_last_lines(ending, attempt, job)
            attempt.crashed = True
            return
        attempt.status = "diverged" if readings.has_diverged(name) else "finished"
        attempt.curve = readings.by_name[name]
        attempt.printed = readings.fingerprint(name)


def _with_last_lines(ending: str, attempt: Attempt, job: ScriptJob) -> str:
    """The first line has the gist, since that is all that a table shows."""
    text = plain(attempt.log.decode(errors="replace"))
    lines = [line[:LONGEST_SHOWN_LINE] for line in text.splitlines() if line.strip()]
    if not lines:
        return f"{ending}, and printed nothing"
    last_lines = lines[-LAST_LINES:]
    error = [f"{ending}: {lines[-1].strip()}", *(f"  | {line}" for line in last_lines)]
    shown = "\n".join(last_lines)
    missed = [path for path in job.selection.left_out if path.rpartition("/")[2] in shown]
    if missed:
        error.append(
            f"lmexp took {some_of(missed)} for a log or an output, and left it out of the run's "
            "copy. If the script reads it, name it in the command or move it to a folder data/."
        )
    return "\n".join(error)
