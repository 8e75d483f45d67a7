"""Run batches of overrides as one sweep, here or through another launcher, for a grid, settle=true
or a challenge."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Override
from hydra.core.utils import JobReturn, JobStatus, env_override
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.jobs import Job
from lmexp.launch import configs
from lmexp.launch.command import Command, FinishedBefore, Member
from lmexp.launch.configs import Composer, Jobs, typed, without_hydra
from lmexp.launch.plan import Plan, asking, by_key, saved, train
from lmexp.package import digest
from lmexp.reporting import challenges, command_lines
from lmexp.search.settle import FIRST_SEED, Duel, Search, challenge
from lmexp.search.settle import settle as settling
from lmexp.settings.options import Options
from lmexp.settings.values import Flat
from lmexp.stats import Band, Candidate, Evidence, Gain
from lmexp.store import Challenge, Run, Series, Stage, Store, SweepKind
from lmexp.store.records import Outcome
from lmexp.studies import Study
from lmexp.studies.differences import differences, refuse_other_data
from lmexp.studies.evidence import evidence, overfitting
from lmexp.studies.study import candidate
from lmexp.terminal import say
from lmexp.wording import override

MAX_ARRAY = 1000  # jobs at a time, since Slurm by default refuses over 1,001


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
        self.champion: dict[str, str] = {}  # and those of a challenge's other side
        self._given = 1  # of the requests, those that the user has spelled out
        hydra, searching = master.hydra, command.kind != SweepKind.GRID
        words = [*typed(hydra.overrides.task), *typed(hydra.overrides.hydra)]
        words = [word for word in words if not word.startswith("hydra.mode=")]  # Hydra adds it
        self.words = words if searching else ["-m", *words]
        self.name = command.kind if searching else hydra.runtime.choices.get("sweep")
        wanted = hydra.job.env_set
        fixed = {k: str(wanted[k]) for k in wanted if not OmegaConf.is_interpolation(wanted, k)}
        if len(fixed) < len(wanted) and not other:
            raise LmexpError(
                "lmexp's runs share a process, so hydra.job.env_set takes only plain values. "
                "For one that differs between jobs, use hydra/launcher=joblib."
            )
        command.held.enter_context(env_override(fixed))

    @property
    def plan(self) -> Plan:
        assert self.command.plan
        return self.command.plan

    def study(self) -> Study:
        return Study.of(self.plan.store, self.plan.sweep)

    def overrides(self, values: Flat) -> list[str]:
        base = self.champion if "+side" in values else self.base
        own = {key: override(key, value) for key, value in values.items() if key != "+side"}
        return list((base | own).values())

    def job(self, values: Flat) -> Job:
        return self.command.identify(self.compose(self.overrides(values)))

    def launch(self, overrides: Jobs) -> list[JobReturn]:
        jobs = self._admit(overrides, ["grid"] * len(overrides))
        self._train(jobs, overrides)
        return [self._returned(job, own) for job, own in zip(jobs, overrides, strict=True)]

    def _returned(self, job: Job, overrides: Sequence[str]) -> JobReturn:
        run = self.command.crew.results.get(job.id)
        return JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=run and run.val_nll)

    def _admit(self, overrides: Jobs, stages: list[Stage]) -> list[Job]:
        earlier = len(self.plan.requests) if self.command.plan else 0
        configs = (self.compose(own, number) for number, own in enumerate(overrides, earlier))
        plan, jobs = self.command.admit(self.words, self.name, configs, overrides, stages)
        with plan.store.writing():
            Path(self.master.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
        return jobs

    def _train(self, jobs: list[Job], overrides: Jobs, why: str = "") -> list[Run]:
        plan, crew = self.plan, self.command.crew
        earlier = len(plan.requests) - len(jobs)
        if self.other:
            typed_as = {job.id: own for job, own in zip(jobs, overrides, strict=True)}

            def elsewhere(todo: list[Job]) -> None:
                self._delegate([typed_as[job.id] for job in todo], earlier)

            return train(plan, crew, jobs, why, elsewhere)
        # Composing a whole config is slow, so it is done only for those who listen.
        listened = enumerate(overrides if self.master.hydra.callbacks else (), earlier)
        whole = [self.compose.whole(own, number) for number, own in listened]
        for config in whole:
            self.context.callbacks.on_job_start(config=config, task_function=self.command)
        runs = train(plan, crew, jobs, why)
        for config, job, own in zip(whole, jobs, overrides, strict=False):
            returned = self._returned(job, own)
            returned.cfg = without_hydra(config.copy())
            returned.hydra_cfg = OmegaConf.masked_copy(config, "hydra")
            self.context.callbacks.on_job_end(config=config, job_return=returned)
        return runs

    def _delegate(self, jobs: Jobs, earlier: int, most: int = MAX_ARRAY) -> None:
        assert self.other
        launcher, member = self.other
        member.sweep_id = self.plan.sweep.id
        for start in range(0, len(jobs), most):
            some = jobs[start : start + most]
            with _submissions(launcher) as submitted:
                try:
                    for returned in launcher.launch(some, earlier + start):
                        if returned.status == JobStatus.FAILED:
                            say(f"A job failed: {returned._return_value}")
                except Exception as error:  # such as a cluster that refused or lost a job
                    if isinstance(error, BrokenExecutor) and len(some) > 1:
                        # joblib drops all its jobs with one worker, so close in on the culprit.
                        self._delegate(some, earlier + start, -(-len(some) // 2))
                    else:
                        say(f"The launcher reports: {str(error).strip()}")
                    for job in submitted:
                        job.wait()

    def follow(self, search: Search, first: Jobs = ()) -> None:
        """Run a grid and then each batch that the search asks for, until it ends or is stopped."""
        try:
            stopped = self._feed(search, first)
        except FinishedBefore:
            said = "it has finished before. A larger budget searches anew."
            return self.command.crew.tell(f"Sweep {self.plan.sweep.id}: {said}")
        except TimeoutError:
            stopped = f"The budget of {self.plan.options.budget:g} s ran out"
        except KeyboardInterrupt:
            if self.command.plan:
                self._stop("It was interrupted")
                self.command.print_answer()
            raise
        self._stop(stopped)

    def _feed(self, search: Search, first: Jobs) -> str | None:
        """Why the search could not reach its end."""
        runs: Any = None
        if first:
            self._given = len(first)
            self.launch(first)
        why = ""
        while True:
            failures = self.command.crew.failures if self.command.plan else []
            # To a tuning, a trial that failed is only a poor one.
            if failures and (
                self.command.kind != SweepKind.TUNE or None in self.command.crew.results.values()
            ):
                return "A run failed"
            try:
                batch = search.send(runs)
            except StopIteration:
                return None
            overrides = [self.overrides(values) for values in batch.wanted]
            stages: list[Stage] = [
                "champion" if "+side" in v else batch.stage for v in batch.wanted
            ]
            try:
                jobs = self._admit(overrides, stages)
            except LmexpError as error:
                if not self.command.plan:
                    raise
                return f"The next batch cannot be run. {error}".rstrip(".")
            runs = self._train(jobs, overrides, batch.why if batch.why != why else "")
            why = batch.why

    def _stop(self, why: str | None) -> None:
        """What a search added to the grid and never got is not missing from its sweep."""
        self.command.crew.runner.close()
        plan = self.plan
        given, added = plan.requests[: self._given], plan.requests[self._given :]
        kept = [
            r for r in added if r.stage not in ("grid", "champion") or plan.store.intact(r.job.id)
        ]
        plan = asking(plan, [*given, *kept]) if why else plan
        self.command.plan = saved(replace(plan, sweep=replace(plan.sweep, stopped=why)))


@contextmanager
def _submissions(launcher: Launcher) -> Iterator[list[Any]]:
    """Hydra's submitit launcher raises at the first lost job while the others still run, and keeps
    their handles to itself. So they are noted as submitit hands them out."""
    submitted: list[Any] = []
    if "submitit" not in type(launcher).__module__:
        yield submitted
        return
    from unittest.mock import patch

    from submitit import AutoExecutor

    submit = AutoExecutor.map_array

    def noting(*arguments: Any) -> list[Any]:
        submitted.extend(submit(*arguments))
        return submitted

    with patch.object(AutoExecutor, "map_array", noting):
        yield submitted


def settle(driver: Driver, grid: Jobs) -> None:
    band = Band(driver.command.options.eps)
    driver.base = by_key(grid[0])

    def look(stage: Stage) -> Evidence | None:
        found = evidence(driver.study().at(stage))
        return None if overfitting(found, band.eps) else found

    driver.follow(settling(look, band, lambda values: driver.job(values).settings), grid)


def run_challenge(driver: Driver, given: dict[str, Override]) -> None:
    for key, value in given.items():
        if value.is_sweep_override():
            raise LmexpError(f"A challenge takes one value of {key}. Give each its own command.")
        driver.base[key] = str(value.input_line)
    if "seed" in given:
        say("A challenge chooses its own seeds, so seed is ignored.")
    driver.job({"seed": 0})  # which makes the options known
    store, name = Store(driver.command.options.store), driver.command.options.name or "challenge"
    # One at a time, so that each meets the champion that the one before has left.
    with store.locked(f"series-{digest(name)}", wait=True):
        driver.command.began = time.monotonic()
        series = next((s for s in store.all_series() if s.name == name), Series(name, []))
        if found := _decide(driver, store, series, held="lr" in given):
            earlier = [c for c in series.challenges if c.sweep != found.sweep or c.crowned]
            store.save_series(replace(series, challenges=[*earlier, found]))
            driver.command.challenge = found


def _call_champion(driver: Driver, store: Store, champion: Run) -> None:
    """It gets the challenger's options, and its words from wherever the challenger has them."""
    ours = driver.job({"seed": 0})
    changed = {key: (champion.settings.get(key), value) for key, value in ours.settings.items()}
    refuse_other_data(champion, load(ours.spec.data).scored_on, changed)
    data = ours.spec.data.model_copy(update={"fraction": champion.settings["data.fraction"]})
    own = command_lines.overrides_of(store, champion, data)
    options = {k: v for k, v in driver.base.items() if k.partition(".")[0] in Options.model_fields}
    words = [*options.values(), *(override(key, value) for key, value in own.items())]
    driver.champion = by_key(configs.register(words, driver.command.parse.known))


def _decide(driver: Driver, store: Store, series: Series, held: bool) -> Challenge | None:
    title, start = series.champion, Flat(seed=0)
    theirs = store.find(title.run) if title else None
    unchanged, cliff = False, title.cliff if title else None
    if title and theirs:
        _call_champion(driver, store, theirs)
        driver.command.salt = title.run
        alike = driver.job(start).spec.optimizer == theirs.settings["optimizer"]
        if alike and not held and theirs.settings["lr"] != "auto":
            start["lr"] = theirs.settings["lr"]
        same_run = driver.job(start).id == driver.job({"+side": "champion", "seed": 0}).id
        unchanged = same_run and (held or not title.held)

    def look() -> Duel:
        study = driver.study()
        defending = [run for run in study.at("champion").runs if run.status != "failed"]
        risky = [run for run in defending if run.settings["lr"] == cliff]
        defending = [run for run in defending if run not in risky]
        survivors = candidate(store, {}, risky).losses if risky else {}
        known = [theirs] if theirs else study.trained
        return Duel(
            options=study.candidates(study.entries),
            champion=candidate(store, {}, [theirs, *defending]) if theirs else None,
            tokens=study.tokens(known[0]) if known else np.ones(1),
            band=Band(study.sweep.eps),
            held=held,
            fresh=title.fresh if title else FIRST_SEED,
            champion_cliff=Candidate({"lr": cliff}, (0, 0), survivors) if cliff else None,
        )

    driver.follow(challenge(look, unchanged), [driver.overrides(start)])
    study = driver.study()
    if driver.command.crew.failures or not study.runs:
        return None
    duel = look()
    ours = [run for run in study.runs if duel.challenger.rate in (None, run.settings["lr"])]
    scored, defended = (
        [run for run in runs if run.trained and run.number("seed") >= duel.fresh]
        for runs in (ours, [r for r in study.at("champion").runs if r.settings["lr"] != cliff])
    )
    outcome: Outcome = "same" if unchanged else duel.outcome()
    gain = Gain(0.0, 0.0, 0.0) if unchanged else None if duel.challenger.diverged else duel.gain()
    run = theirs if unchanged and theirs else ours[0]
    nll = fmean(r.val_nll for r in scored or [run]) if run.trained else None
    unshared = run.settings.keys() ^ (theirs or run).settings.keys()
    found = Challenge(
        outcome=outcome,
        gain=gain.value if gain else None,
        gain_low=gain.low if gain else None,
        gain_high=gain.high if gain else None,
        val_nll=title.val_nll if title and unchanged else nll,
        run=run.id,
        champion=title.run if title else None,
        differences=differences(theirs, run, "seed", *unshared) if theirs else {},
        sweep=study.sweep.id,
        held=held,
        cliff=getattr(duel.challenger.cliff, "rate", None),
        scored=[r.id for r in scored],
        champion_scored=[r.id for r in defended],
        fresh=1 + max(int(r.number("seed")) for r in ours) if outcome == "better" else duel.fresh,
    )
    found.lines = challenges.verdict(store, series, found, study.sweep.stopped)
    if duel.hedged:
        found.lines.insert(
            1, "That counts one side at a higher lr, where it diverges on some seeds."
        )
    return found
