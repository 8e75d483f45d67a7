"""A challenge: are the settings and files, as they are now, better than the series' champion?"""

import sys
import time
from dataclasses import replace
from statistics import fmean

import numpy as np

from lmexp.execution.executor import Executor
from lmexp.package import digest
from lmexp.reporting import challenges
from lmexp.search.challenge import FIRST_SEED, Duel, challenge
from lmexp.settings.values import Flat
from lmexp.stats import Band, Candidate, Gain
from lmexp.store import Challenge, Run, Series, SweepKind
from lmexp.store.records import Outcome
from lmexp.studies import Study
from lmexp.studies.differences import differences, refuse_other_data
from lmexp.studies.study import candidate
from lmexp.terminal import show
from lmexp.workflows.grid import run_jobs
from lmexp.workflows.open_sweep import open_sweep
from lmexp.workflows.plan import Ending, JobFactory, Plan, failures
from lmexp.workflows.searching import follow, refuse_unsearchable, until_stopped


def run_challenge(plan: Plan, factory: JobFactory, executor: Executor) -> Ending:
    refuse_unsearchable(plan, "lmexp.challenge")
    name = plan.options.name or "challenge"
    # One at a time, so that each meets the champion that the one before has left.
    with plan.store.locked(f"series-{digest(name)}", wait=True):
        series = next((s for s in plan.store.all_series() if s.name == name), Series(name, []))
        return _run(replace(plan, began=time.monotonic()), factory, executor, series)


def _run(plan: Plan, factory: JobFactory, executor: Executor, series: Series) -> Ending:
    store, title = plan.store, series.champion
    first, defender, unchanged = plan.jobs[0], None, False
    if title:
        champion = store.find(title.run)
        changed = {k: (champion.settings.get(k), v) for k, v in first.settings.items()}
        refuse_other_data(champion, first.scored_on, changed)
        defender = factory.as_stored(champion)
        start = Flat(seed=0)
        alike = first.settings["optimizer"] == champion.settings["optimizer"]
        if alike and not plan.rate_is_fixed and champion.settings["lr"] != "auto":
            start["lr"] = champion.settings["lr"]
        first = factory.job(start)
        same_run = first.id == defender.job({"seed": 0}).id
        unchanged = same_run and (plan.rate_is_fixed or not title.held)

    def look() -> Duel:
        return _duel(plan, sweep.study(), title)

    plan = replace(plan, jobs=[first])
    salt = [title.run] if title else []
    with open_sweep(SweepKind.CHALLENGE, plan, executor, salt) as sweep:
        with until_stopped(sweep):
            run_jobs(sweep, [first])
            if not unchanged:
                follow(sweep, challenge(look), factory, champion=defender)
        study = sweep.study()
        if failures(sweep.runner.results) or not study.runs:
            return sweep.finish()
        found = _verdict(plan, study, series, unchanged)
        earlier = [c for c in series.challenges if c.sweep != found.sweep or c.crowned]
        store.save_series(replace(series, challenges=[*earlier, found]))
        executor.close()
        if not plan.quiet:
            show("\n".join(["", *found.lines]))
            sys.stdout.flush()
        sweep.runner.mirror.verdict(sweep.record, found, *plan.options.wandb.place)
        return sweep.finish(found)


def _duel(plan: Plan, study: Study, title: Challenge | None) -> Duel:
    store = plan.store
    champion = store.find(title.run) if title else None
    cliff = title.cliff if title else None
    defending = [run for run in study.at("champion").runs if run.status != "failed"]
    risky = [run for run in defending if run.settings["lr"] == cliff]
    defending = [run for run in defending if run not in risky]
    survivors = candidate(store, {}, risky).losses if risky else {}
    known = [champion] if champion else study.trained
    return Duel(
        options=study.candidates(study.entries),
        champion=candidate(store, {}, [champion, *defending]) if champion else None,
        tokens=study.tokens(known[0]) if known else np.ones(1),
        band=Band(study.sweep.eps),
        rate_is_fixed=plan.rate_is_fixed,
        fresh=title.fresh if title else FIRST_SEED,
        champion_cliff=Candidate({"lr": cliff}, (0, 0), survivors) if cliff else None,
    )


def _verdict(plan: Plan, study: Study, series: Series, unchanged: bool) -> Challenge:
    store, title = plan.store, series.champion
    champion = store.find(title.run) if title else None
    cliff = title.cliff if title else None
    duel = _duel(plan, study, title)

    def deciding(runs: list[Run]) -> list[Run]:
        return [run for run in runs if run.trained and run.number("seed") >= duel.fresh]

    at_best = [run for run in study.runs if duel.challenger.rate in (None, run.settings["lr"])]
    scored = deciding(at_best)
    defended = deciding([r for r in study.at("champion").runs if r.settings["lr"] != cliff])
    outcome: Outcome = "same" if unchanged else duel.outcome()
    gain = None if duel.challenger.diverged else duel.gain()
    if unchanged:
        gain = Gain(0.0, 0.0, 0.0)
    run = champion if unchanged and champion else at_best[0]
    nll = fmean(r.val_nll for r in scored or [run]) if run.trained else None
    unshared = run.settings.keys() ^ (champion or run).settings.keys()
    last_seed = max(int(r.number("seed")) for r in at_best)
    found = Challenge(
        outcome=outcome,
        gain=gain.value if gain else None,
        gain_low=gain.low if gain else None,
        gain_high=gain.high if gain else None,
        val_nll=title.val_nll if title and unchanged else nll,
        run=run.id,
        champion=title.run if title else None,
        differences=differences(champion, run, "seed", *unshared) if champion else {},
        sweep=study.sweep.id,
        held=plan.rate_is_fixed,
        cliff=getattr(duel.challenger.cliff, "rate", None),
        scored=[r.id for r in scored],
        champion_scored=[r.id for r in defended],
        fresh=1 + last_seed if outcome == "better" else duel.fresh,
    )
    found.lines = challenges.verdict(store, series, found, study.sweep.stopped)
    if duel.hedged:
        hedge = "That counts one side at a higher lr, where it diverges on some seeds."
        found.lines.insert(1, hedge)
    return found
