"""Mirror a sweep's runs to wandb as they train. A failure of wandb costs the sweep one warning."""

from collections.abc import Sequence
from dataclasses import replace

from lmexp.execution.events import Done, Event, Progress, Started
from lmexp.store import Challenge, Run, Store, Sweep
from lmexp.tracking import analyses, ledger, modes, names, trial
from lmexp.tracking.connection import SILENCE_SECONDS, Connection
from lmexp.tracking.ledger import Destination
from lmexp.tracking.messages import CompleteRun, LogAnalysis, LogRows, OpenRun
from lmexp.tracking.modes import Mode
from lmexp.wording import counted

CLOSING_SECONDS = 60  # After training, a slow server is waited for this long at most.

_BESIDE_THE_TRIAL = (
    "Warning: the agent's trial holds an earlier result, so later runs are logged beside it. "
    "For one score of them all, train them with a single -m."
)


class Mirror:
    def __init__(self, store: Store, mode: str, silence: float = SILENCE_SECONDS) -> None:
        self.store = store
        resolved = modes.resolve(mode)
        self._ordinary = Connection(store, resolved, silence)
        self._to_trial = Connection(store, resolved, silence, as_trial=True)
        self._trial: trial.Trial | None = None  # what a waiting agent is to get
        self._wandb_ids: dict[str, str] = {}  # of the runs that have started, by their ids here
        self._warnings: list[str] = []

    @property
    def problem(self) -> bool:
        """Whether what `finish` returned has a warning."""
        return bool(self._warnings)

    def begin(self, run_ids: Sequence[str], is_search: bool) -> None:
        """Hear which runs the sweep starts with, and so decide what a waiting agent gets."""
        if self._ordinary.mode is Mode.DISABLED or not trial.agent_is_waiting():
            return
        planned = trial.Trial(sorted(set(run_ids)), is_search)
        if planned.claim(self.store):
            self._trial = planned
        else:
            self._warnings.append(_BESIDE_THE_TRIAL)

    def update(self, event: Event) -> None:
        match event:
            case Started(jobs, tracking):
                for job in jobs:
                    if job.id not in self._wandb_ids:  # A run that gave way starts again.
                        self._wandb_ids[job.id] = tracking[job.id].id
                        self._connection(job.id).send(OpenRun(tracking[job.id], job.settings))
            case Progress(rows=rows_by_run):
                for run_id, rows in rows_by_run.items():
                    if rows:
                        self._connection(run_id).send(LogRows(self._wandb_ids[run_id], rows))
            case Done(run, trained, samples) if trained:
                self._connection(run.id).send(CompleteRun(run, is_new=True, samples=samples))

    def reused(self, run: Run, project: str | None, entity: str | None) -> None:
        """Hear of a run that the sweep found in the store."""
        destination = Destination(project, entity)
        if run.id != self._lone_run_id and self._may_be_missing(run, destination):
            self._ordinary.send(CompleteRun(run, destination))

    def verdict(
        self,
        series_name: str,
        sweep: Sweep | None,
        challenge: Challenge,
        project: str | None,
        entity: str | None,
    ) -> None:
        """Log a challenge's outcome, as one more run in its group."""
        if self._ordinary.mode is Mode.DISABLED:
            return
        destination = Destination(project, entity)
        if order := analyses.of_challenge(self.store, series_name, sweep, challenge, destination):
            self._ordinary.send(order)

    def finish(self, runs: list[Run]) -> str | None:
        """Hear which runs the sweep ended with, wait for wandb, and return what to say of it."""
        if self._trial and runs:
            self._complete_trial(self._trial, runs)
        self._ordinary.drain(CLOSING_SECONDS)
        self._to_trial.drain(CLOSING_SECONDS)

        if problem := self._to_trial.problem:
            self._warnings.append(f"Warning: the agent's trial did not reach wandb: {problem}.")
        if problem := self._ordinary.problem:
            wanted = counted(self._ordinary.n_sent - self._ordinary.n_skipped, "run")
            self._warnings.append(
                f"Warning: wandb has {self._ordinary.n_delivered} of {wanted}: {problem}. "
                "The store has them all; `lmexp sync` uploads the rest."
            )
            return "\n".join(self._warnings)
        return "\n".join(self._logged_line() + self._warnings) or None

    def close(self) -> None:
        """Stop wandb's processes at once."""
        self._ordinary.close()
        self._to_trial.close()

    @property
    def _lone_run_id(self) -> str | None:
        return self._trial.lone_run_id if self._trial else None

    def _connection(self, run_id: str) -> Connection:
        return self._to_trial if run_id == self._lone_run_id else self._ordinary

    def _may_be_missing(self, run: Run, destination: Destination) -> bool:
        """Say whether wandb may lack a stored run.

        The client is slow to start, so it is asked only if the run may belong somewhere new.
        """
        if self._ordinary.mode is not Mode.AUTO:
            return self._ordinary.mode is Mode.ONLINE
        other_project = destination.project not in (None, run.tracking.project)
        other_entity = destination.entity not in (None, run.tracking.entity)
        if other_project or other_entity or trial.agent_is_waiting():
            return True
        return ledger.has_been_online(self.store, run.tracking)

    def _complete_trial(self, planned: trial.Trial, runs: list[Run]) -> None:
        if not planned.lone_run_id:
            self._to_trial.send(self._summary_of(planned, runs))
            return
        for run in runs:
            if run.id == planned.lone_run_id and not self._to_trial.n_sent:
                # The agent also waits for a result that came from the store or another process.
                self._to_trial.send(CompleteRun(run, is_new=True))
        if len(runs) > 1:  # Another of Hydra's sweepers has brought its jobs one by one.
            self._warnings.append(_BESIDE_THE_TRIAL)

    def _summary_of(self, planned: trial.Trial, runs: list[Run]) -> LogAnalysis:
        scores = {}
        try:
            script = runs[0].script
            name = names.of_script(script.metric) if script else names.metric("val_nll")
            scores[name] = planned.score(runs)
        except trial.NoScore as reason:
            self._warnings.append(f"Warning: the agent's trial gets no score, because {reason}.")
        tracking = analyses.analysis_tracking(runs[-1].tracking.group, runs)
        return LogAnalysis(
            replace(tracking, name=f"trial of {counted(len(runs), 'run')}"),
            [run.row() for run in runs],
            summary={},
            scores=scores,
            failed=any(run.status == "failed" for run in runs),
        )

    def _logged_line(self) -> list[str]:
        """Return the line that counts the delivered runs, if there are any."""
        connection = self._to_trial if self._lone_run_id else self._ordinary
        if not connection.n_delivered:
            return []
        line = f"wandb: {counted(connection.n_delivered, 'run')} logged {connection.mode}."
        if connection.mode is Mode.OFFLINE:
            line += " `lmexp sync` uploads them after `wandb login`."
        return [line]
