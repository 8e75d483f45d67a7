"""Connect lmexp.challenge to a command: its overrides are one side, and the store has the other."""

import time
from dataclasses import replace
from statistics import fmean

import numpy as np
from hydra.core.override_parser.types import Override

from lmexp.data.splits import load
from lmexp.launch import configs
from lmexp.launch.driver import Driver
from lmexp.launch.plan import by_key
from lmexp.paths import digest
from lmexp.reporting import challenges, commands
from lmexp.search.challenge import FIRST_SEED, Duel, challenge
from lmexp.settings.spec import Flat, Options
from lmexp.stats.estimator import Band, Gain
from lmexp.stats.recommendation import Candidate
from lmexp.store.folder import Store
from lmexp.store.records import Challenge, Outcome, Run, Series
from lmexp.studies.comparison import differences, refuse_other_data
from lmexp.studies.study import candidate
from lmexp.terminal import LmexpError, override, say


def run(driver: Driver, given: dict[str, Override]) -> None:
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
    own = commands.overrides_of(store, champion, data)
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
