"""Run batches of overrides as one sweep, here or through another launcher."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from lmexp.errors import LmexpError
from lmexp.execution.jobs import Job
from lmexp.launch.command import Command, Member
from lmexp.launch.compose import Composer, Jobs, typed, without_hydra
from lmexp.launch.manifest import by_key
from lmexp.launch.session import FinishedBefore, Session
from lmexp.search.batches import Search
from lmexp.settings.fields import Flat
from lmexp.store.records import Run, Stage
from lmexp.terminal import override, say


class Driver:
    def __init__(
        self,
        context: HydraContext,
        master: DictConfig,
        command: Command,
        other: tuple[Launcher, Member] | None = None,
    ) -> None:
        self.context, self.master, self.command, self.other = context, master, command, other
        self.compose = Composer(context.config_loader, master)
        self.base: dict[str, str] = {}  # the overrides that a search's settings are added to
        self._count = 0  # of jobs so far, which Hydra numbers
        self._latest: list[Job] = []
        self.session = command.session = command.session or self._session()

    def _session(self) -> Session:
        hydra, tune = self.master.hydra, self.command.tune
        words = [*typed(hydra.overrides.task), *typed(hydra.overrides.hydra)]
        words = [word for word in words if not word.startswith("hydra.mode=")]  # Hydra adds it
        name = "tune" if tune else hydra.runtime.choices.get("sweep")
        return Session(words if tune else ["-m", *words], name, tune, self.command.quiet)

    def overrides(self, values: Flat) -> list[str]:
        return list((self.base | {key: override(key, v) for key, v in values.items()}).values())

    def job(self, values: Flat) -> Job:
        return self.session.identify(self.compose(self.overrides(values)))

    def launch(self, jobs: Jobs) -> list[JobReturn]:
        scores = {run.id: run.val_nll for run in self.run(jobs)}
        pairs = zip(jobs, self._latest, strict=True)
        return [_returned(overrides, scores.get(job.id)) for overrides, job in pairs]

    def run(self, overrides: Jobs, stage: Stage = "grid", why: str = "") -> list[Run]:
        session, numbered = self.session, list(enumerate(overrides, self._count))
        self._count += len(overrides)
        configs = (self.compose(own, number) for number, own in numbered)
        self._latest = []  # and it stays so if the batch is refused
        self._latest = jobs = session.admit(configs, overrides, stage)
        self.base = self.base or by_key(overrides[0])
        if session.sweep.kind != "grid":
            session.deadline = self.command.began + session.options.budget
        with session.store.writing():
            Path(self.master.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
        if self.other:
            by_id = {job.id: own for job, own in zip(jobs, overrides, strict=True)}
            return session.run(jobs, why, lambda todo: self._delegate([by_id[j.id] for j in todo]))

        # Composing a whole config is slow, so it is done only for those who listen.
        listened = numbered if self.master.hydra.callbacks else []
        whole = [self.compose.whole(own, number) for number, own in listened]
        for config in whole:
            self.context.callbacks.on_job_start(config=config, task_function=self.command)
        runs = session.run(jobs, why)
        scores = {run.id: run.val_nll for run in runs}
        for config, own, job in zip(whole, overrides, jobs, strict=False):
            returned = _returned(own, scores.get(job.id))
            returned.cfg = without_hydra(config.copy())
            returned.hydra_cfg = OmegaConf.masked_copy(config, "hydra")
            self.context.callbacks.on_job_end(config=config, job_return=returned)
        return runs

    def _delegate(self, jobs: Jobs) -> None:
        """The store says which jobs finished, whatever the launcher returns."""
        assert self.other
        launcher, member = self.other
        member.sweep_id = self.session.sweep.id
        try:
            for returned in launcher.launch(jobs, self._count - len(jobs)):
                if returned.status == JobStatus.FAILED:
                    say(f"A job failed: {returned._return_value}")
        except Exception as error:  # such as a cluster that refused or lost a job
            say(f"The launcher reports: {str(error).strip()}")
            for job in _submitted(error):
                job.wait()

    def follow(self, search: Search, first: Jobs = ()) -> None:
        """Run a grid and then each batch that the search asks for, until it ends or is stopped."""
        session, stopped = self.session, None
        try:
            if first:
                self.run(first)
            batch = None if session.failed else next(search)
            while batch:
                runs = self.run([*map(self.overrides, batch.wanted)], batch.stage, batch.why)
                # To a tuning, a trial that failed is only a poor one.
                usable = len(runs) == len(batch.wanted) if session.tune else not session.failed
                batch = search.send(runs) if usable else None
            stopped = "A run failed"
        except StopIteration:
            pass
        except FinishedBefore:
            return
        except TimeoutError:
            stopped = f"The budget of {session.options.budget:g} s ran out"
        except LmexpError as error:
            if not session.opened or self._latest:
                raise
            stopped = f"The next batch cannot be run. {error}".rstrip(".")
        except KeyboardInterrupt:
            if session.opened:
                self._stop("It was interrupted")
                session.print_answer()
            raise
        self._stop(stopped)

    def _stop(self, why: str | None) -> None:
        """What a search asked for and never got is not missing from its sweep."""
        session = self.session
        session.runner.close()
        if self._count > len(self._latest) and session.sweep.stages.keys() <= {"grid"}:
            session.manifest.drop({j.id for j in self._latest if not session.store.intact(j.id)})
        session.sweep.stopped = why
        session.save()


def _submitted(error: Exception) -> list[Any]:
    """Hydra's submitit launcher raises at the first lost job, while the others still run. Their
    handles are only in its frame."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals["__name__"].endswith(".submitit_launcher"):
            return frame.f_locals.get("jobs", [])
    return []


def _returned(overrides: Sequence[str], score: float | None) -> JobReturn:
    return JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=score)
