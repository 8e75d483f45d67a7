"""Series of edits whose true gains are known, put through the real challenge workflow."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.simulation import (
    SCRIPT,
    MemoryStore,
    Noise,
    SimulatedJobs,
    Simulator,
    plan_of,
    silently,
)
from lmexp.store import Challenge
from lmexp.workflows.challenge import run_challenge

EPS = 0.01
BEND = 2 * EPS  # the cost of one doubling away from the best rate
FAR = 6  # the factor by which a fifth of the edits move the best rate
START = 0.1  # the rate that every command starts from

SEEDS_ONLY = Noise(by_seed=0.5 * EPS, by_words=0)
WITH_WORDS = Noise(by_seed=0.5 * EPS, by_words=0.35 * EPS)  # as on the bundled names
HEAVY_TAILS = replace(SEEDS_ONLY, heavy_tails=True)
NOISY = Noise(by_seed=EPS, by_words=0)


@dataclass(frozen=True)
class Edit:
    """What an edit does to the champion that it is made on."""

    gain: float = 0.0  # each side at its best rate
    moves_rate: float = 1.0  # the factor on the best rate
    noisiness: float = 1.0  # the factor on the seed noise
    ruined: float = 0.0  # the share of its seeds that end `ruin` higher, at any rate
    ruin: float = math.inf


class Recipe(NamedTuple):
    """The first champion with some edits made on it."""

    loss: float
    best_rate: float
    last_edit: Edit


class Series:
    """Each edit is made on the champion of the time, as a loop that reverts its losers makes it."""

    def __init__(self, noise: Noise, trial: int, holds_rate: bool = False, risk=None) -> None:
        self.random = np.random.default_rng([trial, 1])
        self.holds_rate = holds_rate
        best_rate = START if holds_rate else START * 2 ** self.random.uniform(-0.5, 1.5)
        self.recipes = [Recipe(2.1, best_rate, Edit())]
        self.champion = 0
        self.store = MemoryStore()
        self.simulator = Simulator(self.store, ["edit", "lr"], self.truth, noise, trial)
        self.simulator.noisiness = lambda edit, lr: self.recipes[edit].last_edit.noisiness
        self.simulator.setback = self._setback
        if risk:
            self.simulator.risk = lambda edit, lr: risk(lr / self.recipes[edit].best_rate)

    def truth(self, edit: int, lr: float) -> float:
        recipe = self.recipes[edit]
        return recipe.loss + min(BEND * math.log2(lr / recipe.best_rate) ** 2, 1)

    def _setback(self, edit: int, lr: float) -> tuple[float, float]:
        last_edit = self.recipes[edit].last_edit
        return last_edit.ruined, last_edit.ruin

    def start(self, edit: Edit | None = None) -> Challenge:
        if edit:
            self.recipes[0] = self.recipes[0]._replace(last_edit=edit)
        return self._challenge(0)

    def make(self, edit: Edit) -> int:
        """Make the edit on the champion, and return the number of the new recipe."""
        old = self.recipes[self.champion]
        best_rate = old.best_rate if self.holds_rate else old.best_rate * edit.moves_rate
        self.recipes.append(Recipe(old.loss - edit.gain, best_rate, edit))
        return len(self.recipes) - 1

    def challenge(self, edit: Edit) -> Challenge:
        return self._challenge(self.make(edit))

    def _challenge(self, number: int) -> Challenge:
        factory = SimulatedJobs({"edit": number, "lr": START})
        plan = plan_of([factory.job({})], self.store, self.holds_rate)
        if self.simulator.noise.decimals is not None:
            plan = replace(plan, script=SCRIPT)
        verdict = silently(run_challenge, plan, factory, self.simulator).challenge
        if verdict.crowned:
            self.champion = number
        return verdict

    @property
    def runs(self) -> int:
        return len(self.simulator.runs)

    @property
    def true_gain(self) -> float:
        return self.recipes[0].loss - self.recipes[self.champion].loss


def rate_move(random: np.random.Generator, best_rate: float = START) -> float:
    """A fifth of the edits move the best rate far, either way, but never out of the usual range."""
    if random.random() > 0.2:
        return 1.0
    upwards = best_rate < START / 100 or (best_rate < START * 100 and random.random() < 0.5)
    return FAR if upwards else 1 / FAR


def mixed_edit(series: Series) -> Edit:
    """Half the edits do harm, 35% do nothing and 15% gain."""
    random = series.random
    kind = random.random()
    if kind < 0.5:
        gain = -random.uniform(1, 20) * EPS
    elif kind < 0.85:
        gain = 0.0
    else:
        gain = random.uniform(1.5, 5) * EPS
    return Edit(gain, rate_move(random, series.recipes[series.champion].best_rate))


def runs_an_edit(noise: Noise, holds_rate: bool, trials: int, edits: int) -> float:
    """Return the mean of all the runs of a series, the first champion's too, over its edits."""
    means = []
    for trial in range(trials):
        series = Series(noise, trial, holds_rate)
        series.start()
        for _ in range(edits):
            series.challenge(mixed_edit(series))
        means.append(series.runs / edits)
    return fmean(means)


def idle_series_with_a_crown(noise: Noise, trials: int, edits: int) -> float:
    def has_a_crown(series: Series) -> bool:
        series.start()
        for _ in range(edits):
            if series.challenge(Edit(moves_rate=rate_move(series.random))).crowned:
                return True
        return False

    return fmean(has_a_crown(Series(noise, trial)) for trial in range(trials))


def verdicts(edit: Edit, noise: Noise, trials: int, holds_rate: bool = False) -> list[Challenge]:
    """Put the edit to a new champion each time. A fifth of the time it moves the rate far."""
    found = []
    for trial in range(trials):
        series = Series(noise, trial, holds_rate)
        series.start()
        found.append(series.challenge(replace(edit, moves_rate=rate_move(series.random))))
    return found


def share_crowned(edit: Edit, noise: Noise, trials: int, holds_rate: bool = False) -> float:
    return fmean(verdict.crowned for verdict in verdicts(edit, noise, trials, holds_rate))


def share_ruled_out(edit: Edit, noise: Noise, trials: int) -> float:
    """The rate is held, so that the edit's true gain is just as given."""
    outcomes = [verdict.outcome for verdict in verdicts(edit, noise, trials, holds_rate=True)]
    return fmean(outcome in ("same", "worse") for outcome in outcomes)


class Harvest(NamedTuple):
    """What a night of edits has brought."""

    edits: int
    runs: int
    true_gain: float  # of the last champion over the first, each at the rate that it is run at
    useless_kept: int


def night_of_challenges(noise: Noise, trial: int, edits: int) -> Harvest:
    series = Series(noise, trial)
    first = last = series.start()
    useless = 0
    for _ in range(edits):
        edit = mixed_edit(series)
        verdict = series.challenge(edit)
        if verdict.crowned:
            last = verdict
            useless += edit.gain <= 0
    first_loss, last_loss = (_true_loss(series, verdict.run) for verdict in (first, last))
    return Harvest(edits, series.runs, first_loss - last_loss, useless)


def _true_loss(series: Series, run_id: str) -> float:
    settings = series.store.find(run_id).settings
    return series.truth(settings["edit"], settings["lr"])


def night_of_keep_if_lower(noise: Noise, trial: int, edits: int) -> Harvest:
    """Each edit gets one run, at the first champion's best rate, and is kept if it scores lower."""
    series = Series(noise, trial)
    rate = series.recipes[0].best_rate

    def score(number: int) -> float:
        job = SimulatedJobs().job({"edit": number, "lr": rate})
        return series.simulator.simulate(job).val_nll

    lowest = score(0)
    useless = 0
    for _ in range(edits):
        edit = mixed_edit(series)
        number = series.make(edit)
        loss = score(number)
        if loss < lowest:
            lowest = loss
            series.champion = number
            useless += edit.gain <= 0
    gain = series.truth(0, rate) - series.truth(series.champion, rate)
    return Harvest(edits, edits + 1, gain, useless)
