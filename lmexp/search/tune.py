"""lmexp.tune: many short trials chosen by Optuna, then a few finalists trained in full."""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from math import log2
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from lmexp.search.settle import Batch, Search
from lmexp.settings.defaults import defaults, presets
from lmexp.settings.values import Flat, Value
from lmexp.store import Run, Stage

Space = dict[str, BaseDistribution]
Trial = tuple[Flat, Run]

TRIAL_SHARE = 1 / 200  # of all the cores' time, for one trial
TRIALS_END, ALL_END = 0.25, 0.93  # as shares of the budget
PROMOTED, LONGER = 2, 4  # how many trials get how many times the compute
FINALISTS, FINAL_SEEDS, FINAL_EVALS = 3, 2, 4
RANDOM_TRIALS, BATCH = 8, 4


@dataclass
class Tuning:
    space: Space
    held: Flat  # what the command itself fixes
    folds: tuple[int, int]  # for trials and for finalists
    budget: float
    workers: int
    seed: int
    step_seconds: Callable[[Flat], float]  # an estimate, for one step
    choose: Callable[[], Flat]  # the finalist to recommend
    began: float  # by time.monotonic()
    _spent: float = 0.0  # core-seconds, as the runs recorded them
    _estimated: float = 0.0
    _trials: list[Trial] = field(default_factory=list)

    @property
    def _grows(self) -> bool:
        """Whether the compute decides the steps, so that a trial is only a preview."""
        return "steps" not in (*self.space, *self.held)

    def search(self) -> Search:
        allowance = TRIAL_SHARE * self.budget * self.workers
        yield from self._explore(allowance)
        if not (leaders := _ranked(self._trials)):
            return
        probes = [leaders[0][0], *self._moves(leaders[0][0])]
        if len(probes) * leaders[0][1].seconds < self._left():
            why = "Moving one setting at a time, to see which matter"
            self._trials += yield from self._run(why, probes, allowance, "probe")

        leaders, grows = _ranked(self._trials), self._grows
        if grows:
            top = []
            for trial in leaders[: max(PROMOTED, self.workers // 2)]:
                top += [trial[0], self._grown(trial, LONGER)]
            why = f"Giving the best trials {LONGER} times the compute, as they are and grown"
            longer = yield from self._run(why, top, LONGER * allowance, "longer")
            grows = min(run.val_nll for _, run in longer) < leaders[0][1].val_nll
            leaders = _ranked(longer) if grows else leaders
        yield from self._finals(leaders[: 2 if grows else FINALISTS], grows)

    def _left(self) -> float:
        """In core-seconds."""
        return (ALL_END * self.budget - self._elapsed()) * self.workers

    def _may_go_on(self) -> bool:
        if self._elapsed() < TRIALS_END * self.budget:
            return True  # the first trials pay for loading, so their times would end it at once
        if not (leaders := _ranked(self._trials)) or self._grows:
            return False
        # As many trials as the next batch, the probes and the finalists amount to.
        finals = (FINALISTS * FINAL_SEEDS + self.workers) * self.folds[1] / self.folds[0]
        to_come = max(BATCH, 2 * self.workers) + 2 * len(self.space) + finals
        each = max(run.seconds for _, run in leaders[:FINALISTS])
        overhead = self._elapsed() * self.workers / self._spent
        return to_come * each * min(overhead, 1.5) < self._left()

    def _elapsed(self) -> float:
        """Runs that come from the store count for the time that they once took."""
        return max(time.monotonic() - self.began, self._spent / self.workers)

    def _explore(self, allowance: float) -> Search:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            seed=self.seed % 2**32, n_startup_trials=RANDOM_TRIALS, constant_liar=True
        )
        study = optuna.create_study(sampler=sampler)
        for start in self._starts():
            study.enqueue_trial(start, skip_if_exists=True)
        while not self._trials or self._may_go_on():
            asked = [study.ask(self.space) for _ in range(max(BATCH, 2 * self.workers))]
            points = [{k: self._rounded(k, v) for k, v in t.params.items()} for t in asked]
            known = {run.id for _, run in self._trials}
            best = min((run.val_nll for _, run in self._trials), default=float("inf"))
            why = "Starting from the presets" if not known else f"Searching; the best is {best:.3f}"
            trials = yield from self._run(why, points, allowance, "grid")
            for trial, (_, run) in zip(asked, trials, strict=True):
                study.tell(trial, run.val_nll)
            self._trials += trials
            if all(run.id in known for _, run in trials):  # a small space is used up
                return

    def _finals(self, leaders: list[Trial], grows: bool) -> Search:
        seeds = range(self.seed + 1, self.seed + 1 + FINAL_SEEDS)
        rounds = -(-len(leaders) * FINAL_SEEDS // self.workers)
        allowance = self._left() / self.workers / rounds * self._estimated / self._spent
        usual: Flat = {} if "evals" in self.held else {"evals": FINAL_EVALS}
        wanted = []
        for point, run in leaders:
            steps = run.settings["steps"]
            spent = self.step_seconds(point) * run.number("steps") * self.folds[1]
            if grows and allowance > spent:
                point = self._grown((point, run), allowance / spent)
                steps = self._steps(point, allowance, self.folds[1])
            own = point | usual | {"steps": steps, "data.folds": self.folds[1]}
            wanted += [own | {"seed": seed} for seed in seeds]
        runs = yield Batch(f"Training the best {len(leaders)} on fresh seeds", wanted, "final")
        if self.folds[1] > 1 and "data.folds" not in self.held and any(r.trained for r in runs):
            model = self.choose() | usual | {"data.folds": 1, "seed": seeds[0]}
            yield Batch("Training the model to keep", [model], "model")

    def _run(
        self, why: str, points: list[Flat], allowance: float, stage: Stage
    ) -> Generator[Batch, list[Run], list[Trial]]:
        """Each point gets `allowance` seconds, unless it has steps of its own."""
        wanted: list[Flat] = []
        for point in points:
            steps = point.get("steps") or self.held.get("steps")
            steps = steps or self._steps(point, allowance, self.folds[0])
            wanted.append(point | {"steps": steps, "data.folds": self.folds[0]})
        runs = yield Batch(why, wanted, stage)
        counted = {run.id for _, run in self._trials}
        for point, run in zip(points, runs, strict=True):
            if run.id not in counted:
                self._spent += max(run.seconds, 1e-3)
                self._estimated += self.step_seconds(point) * run.number("steps") * self.folds[0]
        return list(zip(points, runs, strict=True))

    def _grown(self, trial: Trial, times: float) -> Flat:
        """Short trials favour small models without dropout. With more compute, parameters should
        grow as its square root, and dropout as far as the trial was starting to overfit."""
        point, run = trial
        gap = min(max(run.val_nll - (run.metrics.train_nll or 0), 0), 0.1)
        grown = dict(point)
        for key in ("n_hidden", "dropout", "emb_dropout"):
            value = point.get(key)
            if isinstance(value, int | float):
                more = value * times**0.25 if key == "n_hidden" else value + gap * log2(times) / 4
                if not isinstance(self.space[key], CategoricalDistribution):
                    grown[key] = self._rounded(key, type(value)(more))
        return grown

    def _steps(self, point: Flat, allowance: float, folds: int) -> int:
        return max(10, int(float(f"{allowance / folds / self.step_seconds(point):.2g}")))

    def _rounded(self, key: str, value: Value) -> Value:
        """Two figures are all that a search can tell apart, and they make a readable command."""
        dimension = self.space[key]
        if isinstance(dimension, CategoricalDistribution) or not isinstance(value, int | float):
            return value
        low, high = ends(dimension)
        if isinstance(value, int) and getattr(dimension, "step", 1) != 1:
            return min(value, high) - (min(value, high) - low) % dimension.step  # type: ignore[attr-defined]
        return type(low)(min(max(float(f"{value:.2g}"), low), high))

    def _starts(self) -> Iterator[Flat]:
        """The general presets for this optimizer, each moved to the nearest point of the space."""
        for name in presets():
            preset = defaults(name)
            general = not preset["data.url"] and preset["model"] in ("mlp", self.held.get("model"))
            optimizer = self.held.get("optimizer", preset["optimizer"])
            if not general or preset["optimizer"] != optimizer:
                continue
            start: Flat = {}
            for key in self.space.keys() & preset.keys() - {"steps"}:
                dimension, value = self.space[key], preset[key]
                if isinstance(dimension, CategoricalDistribution):
                    start |= {key: value} if value in dimension.choices else {}
                elif isinstance(value, int | float):
                    low, high = ends(dimension)
                    start[key] = self._rounded(key, type(low)(min(max(value, low), high)))
            yield start

    def _moves(self, point: Flat) -> Iterator[Flat]:
        """Each setting alone at the ends of its range. What an adaptive sampler happened to try
        would mislead: it stops varying just the settings that matter most."""
        for key, dimension in self.space.items():
            yield from (point | {key: end} for end in ends(dimension) if end != point[key])


def ends(dimension: BaseDistribution) -> tuple[Any, Any]:
    if isinstance(dimension, CategoricalDistribution):
        return dimension.choices[0], dimension.choices[-1]
    return dimension.low, dimension.high  # type: ignore[attr-defined]


def _ranked(trials: list[Trial]) -> list[Trial]:
    distinct = {run.id: (point, run) for point, run in trials if run.trained}
    return sorted(distinct.values(), key=lambda trial: trial[1].val_nll)
