"""Simulated runs whose truth is known. The tests try a few, and the benchmark many."""

from dataclasses import replace
from itertools import product

import numpy as np

from lmexp.search.settle import Duel, challenge, settle
from lmexp.stats.candidates import Candidate, Evidence
from lmexp.stats.metric import Band
from lmexp.stats.ranking import Ranking
from lmexp.stats.rates import at_own_rates

EPS, WORDS = 0.01, 120
SETTINGS = {"data.folds": 1, "steps": 1, "data.val_path": None, "init_from": None}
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
        self.risk = lambda **_: 0  # of diverging
        self.stages, self.runs, self.deciding, self.reasons = {}, 0, "grid", []

    def train(self, values, stage="grid"):
        own, folds = {key: values[key] for key in self.keys}, values.get("data.folds", 1)
        name = [self.trial, folds, *(int((1e6 if k == "lr" else 1000) * v) for k, v in own.items())]
        kind = name[: -1 if "lr" in own else None]  # the rate does not change which words suit it
        suits = np.random.default_rng(kind).normal(size=WORDS) * self.by_words / np.sqrt(2 * folds)
        rng = np.random.default_rng([*name, 1 + values["seed"]])
        luck = self.by_seed * (0.8 * rng.normal() + 0.6 * rng.normal(size=WORDS) * WORDS**0.5)
        cost = int(1000 * np.prod([own[key] for key in self.sizes])), 0
        candidates = self.stages.setdefault(stage, {})
        candidate = candidates.setdefault(
            tuple(own.values()), Candidate(own, cost, {}, rate=own.get("lr"))
        )
        if values["seed"] in candidate.seeds:  # the store has it
            return
        self.runs += folds
        if rng.random() < self.risk(**own):
            candidate.diverged.append(values["seed"])
            return
        candidate.losses[values["seed"]] = (
            self.truth(**own) + suits * WORDS**0.5 + luck / folds**0.5
        )

    def look(self, stage):
        self.deciding, tried = stage, [c.values for c in self.stages["grid"].values()]
        candidates = at_own_rates(list(self.stages[stage].values()))
        if stage != "grid":
            candidates = [replace(candidate, rates={}) for candidate in candidates]
        choices = [key for key in self.keys if key not in (*self.sizes, "lr")]
        return Evidence(candidates, np.ones(WORDS), self.sizes, choices, tried)

    def settle(self, more=lambda batch: batch.wanted):
        for values in self.grid:
            self.train(values | {"seed": 0})
        for batch in settle(self.look, Band(EPS), lambda _: SETTINGS):
            self.reasons.append(batch.why)
            for values in more(batch) if batch.stage != "check" else ():
                self.train(values, batch.stage)
        return Ranking(self.look(self.deciding), Band(EPS))

    def breaks_its_bounds(self, ranking):
        tried = list(self.stages["grid"].values())
        best = min(self.truth(**c.values) for c in tried)
        cheaper = [self.truth(**c.values) - best for c in tried if c.cost < ranking.choice.cost]
        too_costly = any(loss <= 0.5 * EPS + 1e-9 for loss in cheaper)
        return self.truth(**ranking.choice.values) - best >= 1.5 * EPS - 1e-9 or too_costly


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


def outcomes(shape, noise, trials):
    """The shares of the searches that settle, and that do so outside their bounds."""
    settled = broken = 0
    for trial in range(trials):
        world = World(*CURVES[shape], trial, noise)
        ranking = world.settle()
        settled += ranking.settled
        broken += ranking.settled and world.breaks_its_bounds(ranking)
    return settled / trials, broken / trials


def changed_by_flat_values(trials):
    short, long = (curve(0.12, 0.04, 0, *[0] * flat) for flat in (1, 9))
    answers = [[World(*c, t).settle().choice.values for c in (short, long)] for t in range(trials)]
    return np.mean([a != b for a, b in answers])


def runs_on_three_keys(trials):
    """Those of settling, and those of adding seeds everywhere."""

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
    for trial in range(trials):
        grid = {"a": (1, 2, 3, 4), "b": (1, 2, 3), "c": (1, 2, 3)}
        world = World(truth, grid, trial)
        world.settle()
        ours += world.runs
        world = World(truth, grid, trial)
        world.settle(everywhere)
        theirs += world.runs
    return ours / trials, theirs / trials


def _duel(world, title, edit, rate):
    """Runs one challenge of configuration `edit`. `title` is the champion's, or None."""

    def own(number):
        return {c.rate: c for c in world.stages["grid"].values() if c.values["edit"] == number}

    def look():
        theirs = cliff = None
        if title:
            theirs, cliff = (own(0).get(getattr(c, "rate", None)) for c in (title, title.cliff))
        return Duel([*own(edit).values()], theirs, np.ones(WORDS), Band(EPS), False, 2, cliff)

    world.train({"edit": edit, "lr": rate, "seed": 0})
    for values in (values for batch in challenge(look) for values in batch.wanted):
        world.train(values)
    return look()


def series(gain, noise, edits, trial, risk=None):
    """The outcomes of edits that each gain this much over the first champion. With a `risk`, the
    best rate diverges that often, and higher ones always."""

    def truth(edit, lr):
        return 2.1 - gain * bool(edit) + 0.012 * np.log2(lr / (0.5 if risk else 0.25)) ** 2

    world = World(truth, {"edit": (), "lr": ()}, trial, noise, sizes=[])
    world.risk = lambda edit, lr: risk * (lr > 0.3) + (lr > 0.6) if risk else 0
    title, outcomes = _duel(world, None, 0, 0.1).challenger, []
    for edit in range(1, edits + 1):
        outcomes.append(_duel(world, title, edit, title.rate).outcome())
        world.stages["grid"] = {k: c for k, c in world.stages["grid"].items() if not k[0]}
    return outcomes


def crowned(gain, noise, trials):
    return np.mean([series(gain, noise, 1, trial) == ["better"] for trial in range(trials)])
