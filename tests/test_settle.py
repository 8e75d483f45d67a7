"""The recommendation and settle's whole loop, in seeded simulations with known curves."""

from itertools import product

import numpy as np
import pytest

from lmexp.search.settle import settle
from lmexp.verdicts.advice import Advice, Candidate, Evidence

EPS, TRIALS, WORDS = 0.01, 100, 120
NOISES = {  # deviations of one run's NLL from its seed, and of a difference from the words
    "names": (0.003, 0.0035),
    "noisy seeds": (0.006, 0.002),
    "few words": (0.002, 0.008),
}


class World:
    """Runs whose expected NLL is `truth(**values)`. Each configuration suits some words better."""

    def __init__(self, truth, grid, trial, noise="names", sizes=None):
        self.truth, self.trial, (self.by_seed, self.by_words) = truth, trial, NOISES[noise]
        self.grid = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        self.sizes, self.keys = list(grid) if sizes is None else sizes, list(grid)
        self.stages, self.runs, self.deciding, self.reasons = {}, 0, "grid", []

    def train(self, values, stage="grid"):
        own, folds = {key: values[key] for key in self.keys}, values.get("data.folds", 1)
        name = [self.trial, folds, *(int(1000 * value) for value in own.values())]
        suits = np.random.default_rng(name).normal(size=WORDS) * self.by_words / np.sqrt(2 * folds)
        rng = np.random.default_rng([*name, 1 + values["seed"]])
        luck = self.by_seed * (0.8 * rng.normal() + 0.6 * rng.normal(size=WORDS) * WORDS**0.5)
        cost = int(1000 * np.prod([own[key] for key in self.sizes])), 0
        candidates = self.stages.setdefault(stage, {})
        candidate = candidates.setdefault(tuple(own.values()), Candidate(own, cost, {}))
        assert values["seed"] not in candidate.losses
        candidate.losses[values["seed"]] = (
            self.truth(**own) + suits * WORDS**0.5 + luck / folds**0.5
        )
        self.runs += folds

    def look(self, stage):
        self.deciding, tried = stage, [c.values for c in self.stages["grid"].values()]
        return Evidence(list(self.stages[stage].values()), np.ones(WORDS), self.sizes, tried)

    def settle(self, more=lambda batch: batch.wanted):
        for values in self.grid:
            self.train(values | {"seed": 0})
        for batch in settle(self.look, EPS, lambda _: {"data.folds": 1, "steps": 1}):
            self.reasons.append(batch.why)
            for values in more(batch) if batch.stage != "check" else ():
                self.train(values, batch.stage)
        return Advice(self.look(self.deciding), EPS)

    def breaks_its_bounds(self, advice):
        tried = list(self.stages["grid"].values())
        best = min(self.truth(**c.values) for c in tried)
        cheaper = [self.truth(**c.values) - best for c in tried if c.cost < advice.choice.cost]
        too_costly = any(loss <= 0.5 * EPS + 1e-9 for loss in cheaper)
        return self.truth(**advice.choice.values) - best >= 1.5 * EPS - 1e-9 or too_costly


def curve(*losses):
    """Level beyond the last size."""
    return lambda n: 2 + losses[min(n, len(losses)) - 1], {"n": range(1, len(losses) + 1)}


CURVES = {
    "flat": curve(0, 0, 0, 0, 0, 0),
    "knee": curve(0.12, 0.04, 0.002, 0, 0),
    "U": curve(0.05, 0.012, 0, 0.008, 0.04),
    "gain of eps": curve(0.05, EPS, 0, 0),
    "at the upper bound": curve(0.05, 0.015, 0.015, 0.015, 0),
    "at the lower bound": curve(0.005, 0.005, 0.005, 0),
    "two keys": (
        lambda a, b: 2 + 0.06 * 0.3 ** (a - 1) + 0.03 * 0.2 ** (b - 1),
        {"a": (1, 2, 3, 4), "b": (1, 2, 3)},
    ),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("shape", CURVES)
def test_a_settled_answer_keeps_its_bounds_however_often_it_looked(shape, noise):
    settled = broken = 0
    for trial in range(TRIALS):
        world = World(*CURVES[shape], trial, noise)
        advice = world.settle()
        settled += advice.settled
        broken += advice.settled and world.breaks_its_bounds(advice)
    print(f"{shape}, {noise}: settled {settled / TRIALS:.0%}, broken {broken / TRIALS:.1%}")
    assert broken <= 0.05 * TRIALS
    assert settled >= (0.7 if noise == "names" else 0.2) * TRIALS  # never settling would pass too


def test_eight_more_flat_values_rarely_change_a_clear_answer():
    short, long = (curve(0.12, 0.04, 0, *[0] * flat) for flat in (1, 9))
    answers = [
        [World(*c, trial).settle().choice.values for c in (short, long)] for trial in range(TRIALS)
    ]
    changed = np.mean([a != b for a, b in answers])
    print(f"changed {changed:.1%}")
    assert changed <= 0.1


def test_it_needs_under_half_the_runs_of_adding_seeds_everywhere():
    def truth(a, b, c):
        return 2 + 0.12 * 0.3 ** (a - 1) + 0.08 * 0.2 ** (b - 1) + 0.04 * 0.1 ** (c - 1)

    def everywhere(batch):
        candidates = world.stages.get(batch.stage, {}).values()
        if "seeds" not in batch.why:
            return batch.wanted
        extra = {key: value for key, value in batch.wanted[0].items() if key == "data.folds"}
        seeds = range(1 + max(values["seed"] for values in batch.wanted))
        return [
            c.values | extra | {"seed": s} for c in candidates for s in seeds if s not in c.losses
        ]

    ours = theirs = 0
    for trial in range(40):
        grid = {"a": (1, 2, 3, 4), "b": (1, 2, 3), "c": (1, 2, 3)}
        world = World(truth, grid, trial)
        world.settle()
        ours += world.runs
        world = World(truth, grid, trial)
        world.settle(everywhere)
        theirs += world.runs
    print(f"runs: {ours / 40:.0f} against {theirs / 40:.0f}")
    assert ours <= theirs / 2


def test_it_follows_a_size_that_still_gains_and_a_rate_at_the_edge():
    def truth(n, lr):
        return 2 + max(0.4 / n - 0.05, 0) + 0.05 * np.log2(lr / 0.4) ** 2

    world = World(truth, {"n": (1, 2), "lr": (0.05, 0.1)}, 0, sizes=["n"])
    advice = world.settle()
    assert advice.settled and advice.choice.values == {"n": 8, "lr": 0.4}
    assert {"n": 16, "lr": 0.8} in advice.evidence.tried and "4 times" in world.reasons[-1]


def test_it_turns_to_folds_when_the_words_are_the_limit_and_spares_the_hopeless():
    worlds = [World(*curve(0.3, 0.04, 0, 0), trial, "few words") for trial in range(20)]
    for world in worlds:
        world.settle()
        assert len(world.stages["grid"][1,].losses) == 1 and (1,) not in world.stages.get(
            "folds", {}
        )
    assert sum("folds" in world.stages for world in worlds) >= 5
