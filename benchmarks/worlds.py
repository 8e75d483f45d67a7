"""Worlds whose truth is known, in which the real workflows are calibrated.

The tests try a few, and the benchmark many.
"""

from collections import Counter
from itertools import product
from typing import NamedTuple

from benchmarks.simulation import MemoryStore, Noise, SimulatedJobs, Simulator, plan_of, silently
from lmexp.stats import without
from lmexp.studies import Answer, Study, answer
from lmexp.workflows.settle import run_settle

EPS = 0.01
NOISES = {
    "names": Noise(by_seed=0.003, by_words=0.0035),
    "noisy seeds": Noise(by_seed=0.006, by_words=0.002),
    "few words": Noise(by_seed=0.002, by_words=0.008),
    "heavy tails": Noise(by_seed=0.005, by_words=0.002, heavy_tails=True),
    "failing seeds": Noise(by_seed=0.003, by_words=0.0035, failing=0.05),
}


class World:
    """A grid of configurations whose expected loss is `truth(**values)`."""

    def __init__(self, truth, grid, trial, noise="names", sizes=None, store=None, **others):
        self.truth = truth
        self.grid = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        self.store = store or MemoryStore()
        sizes = list(grid) if sizes is None else sizes
        keys = list(grid)
        self.simulator = Simulator(self.store, keys, truth, NOISES[noise], trial, sizes, **others)

    def settle(self) -> Answer:
        factory = SimulatedJobs(self.grid[0])
        plan = plan_of([factory.job(values) for values in self.grid], self.store)
        ending = silently(run_settle, plan, factory, self.simulator)
        self.study = Study.of(self.store, ending.sweep)
        return answer(self.study)

    def breaks_its_bounds(self, found: Answer) -> bool:
        """A settled choice gives up under 1.5 ε, and all that is cheaper gives up over 0.5 ε."""
        tried = self.study.candidates(self.study.entries)
        best = min(self.truth(**candidate.values) for candidate in tried)
        choice = found.ranking.choice
        if self.truth(**choice.values) - best >= 1.5 * EPS - 1e-9:
            return True
        cheaper = [candidate for candidate in tried if candidate.cost < choice.cost]
        return any(self.truth(**c.values) - best <= 0.5 * EPS + 1e-9 for c in cheaper)


def curve(*losses):
    """Return the truth and the grid of one size, whose loss is level beyond the last value."""

    def truth(n):
        return 2 + losses[min(n, len(losses)) - 1]

    return truth, {"n": range(1, len(losses) + 1)}


def _two_keys(a, b):
    return 2 + 0.06 * 0.3 ** (a - 1) + 0.03 * 0.2 ** (b - 1)


def _three_keys(a, b, c):
    return 2 + 0.12 * 0.3 ** (a - 1) + 0.08 * 0.2 ** (b - 1) + 0.04 * 0.1 ** (c - 1)


CURVES = {
    "flat": curve(0, 0, 0, 0, 0, 0),
    "knee": curve(0.12, 0.04, 0.002, 0, 0),
    "U": curve(0.05, 0.012, 0, 0.008, 0.04),
    "gain of eps": curve(0.05, EPS, 0, 0),
    "at the upper bound": curve(0.05, 0.015, 0.015, 0.015, 0),
    "at the lower bound": curve(0.005, 0.005, 0.005, 0),
    "two keys": (_two_keys, {"a": (1, 2, 3, 4), "b": (1, 2, 3)}),
}


class Tally(NamedTuple):
    searches: int
    settled: int
    broken: int  # of the settled

    @property
    def share_settled(self) -> float:
        return self.settled / self.searches

    @property
    def share_broken(self) -> float:
        """Only a settled answer claims any bounds, so the others do not count."""
        return self.broken / max(self.settled, 1)


def outcomes(shape, noise, trials) -> Tally:
    settled = 0
    broken = 0
    # Each noise gets trials of its own, so that one unlucky draw does not count in all of them.
    first = trials * list(NOISES).index(noise)
    for trial in range(first, first + trials):
        world = World(*CURVES[shape], trial, noise)
        found = world.settle()
        if found.settled:
            settled += 1
            broken += world.breaks_its_bounds(found)
    return Tally(trials, settled, broken)


def changed_by_flat_values(trials) -> float:
    """Return the share of clear answers that eight more values on the plateau change."""
    short = curve(0.12, 0.04, 0, 0)
    long = curve(0.12, 0.04, *[0] * 10)
    changed = 0
    for trial in range(trials):
        before = World(*short, trial).settle().ranking.choice
        after = World(*long, trial).settle().ranking.choice
        changed += before.values != after.values
    return changed / trials


def runs_on_three_keys(trials) -> tuple[float, float]:
    """Return the mean runs of settling, and of giving every configuration the most seeds of any.

    A run over five folds counts as five, and the check at longer training counts on neither side.
    """
    settling = 0
    everywhere = 0
    for trial in range(trials):
        world = World(_three_keys, {"a": (1, 2, 3, 4), "b": (1, 2, 3), "c": (1, 2, 3)}, trial)
        world.settle()
        for stage in ("grid", "folds"):
            runs = world.study.at(stage).runs
            if runs:
                folds = runs[0].settings["data.folds"]
                seeds = Counter(repr(without(run.settings, "seed")) for run in runs)
                settling += folds * len(runs)
                everywhere += folds * len(seeds) * max(seeds.values())
    return settling / trials, everywhere / trials
