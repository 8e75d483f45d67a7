"""The search of lmexp.tune: many short trials chosen by Optuna, then a few finalists in full."""

import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple

import optuna
from optuna.distributions import CategoricalDistribution

from lmexp.search.batch import Batch, Search
from lmexp.search.space import Space
from lmexp.settings.values import Flat
from lmexp.store import Run, Stage

TRIAL_SHARE = 1 / 200  # of all the cores' time, for one trial
TRIALS_END = 0.25  # as a share of the budget
ALL_END = 0.93
RANDOM_TRIALS = 8  # before the sampler adapts
SMALLEST_BATCH = 4
PROMOTED = 2  # how many trials get more compute
LONGER = 4  # and how many times as much
FINALISTS = 3
GROWN_FINALISTS = 2
FINAL_SEEDS = 2
FINAL_EVALS = 4


class Trial(NamedTuple):
    point: Flat
    run: Run


@dataclass
class Tuning:
    """The state of one tuning, whose `search` yields its batches.

    An *allowance* is the time that one run may take on one core, in seconds.
    """

    space: Space
    budget: float
    workers: int
    began: float  # by time.monotonic()
    choose: Callable[[], Flat]  # it gives the finalist to recommend
    _spent: float = 0.0  # core-seconds, as the runs recorded them
    _estimated: float = 0.0  # and as they were estimated beforehand
    _trials: list[Trial] = field(default_factory=list)

    def search(self) -> Search:
        allowance = TRIAL_SHARE * self.budget * self.workers
        yield from self._explore(allowance)
        if not _ranked(self._trials):
            return
        yield from self._probe(allowance)
        leaders = _ranked(self._trials)
        if self._trials_are_previews:
            longer = yield from self._lengthen(leaders, allowance)
            if longer and longer[0].run.val_nll < leaders[0].run.val_nll:
                yield from self._finals(longer[:GROWN_FINALISTS], grow=True)
                return
        yield from self._finals(leaders[:FINALISTS], grow=False)

    @property
    def _trials_are_previews(self) -> bool:
        """Whether the trials are only short versions of the runs to come.

        If nothing sets the steps, the compute does, and the finalists get far more of it.
        """
        return "steps" not in self.space.dimensions and "steps" not in self.space.fixed

    @property
    def _batch_size(self) -> int:
        return max(SMALLEST_BATCH, 2 * self.workers)

    def _elapsed(self) -> float:
        """Return the seconds of the budget that are used.

        Runs that come from the store count for the time that they once took.
        """
        return max(time.monotonic() - self.began, self._spent / self.workers)

    def _core_seconds_left(self) -> float:
        return (ALL_END * self.budget - self._elapsed()) * self.workers

    def _explore(self, allowance: float) -> Search:
        """Run batches of trials, starting from the presets, for as long as there is time."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            seed=self.space.seed % 2**32, n_startup_trials=RANDOM_TRIALS, constant_liar=True
        )
        study = optuna.create_study(sampler=sampler)
        for start in self.space.starts():
            study.enqueue_trial(start, skip_if_exists=True)
        while not self._trials or self._has_time_for_more():
            suggestions = [study.ask(self.space.dimensions) for _ in range(self._batch_size)]
            points = [self._rounded(suggestion.params) for suggestion in suggestions]
            known = {trial.run.id for trial in self._trials}
            trials = yield from self._run(self._progress(), points, allowance, "grid")
            for suggestion, trial in zip(suggestions, trials, strict=True):
                study.tell(suggestion, trial.run.val_nll)
            self._trials += trials
            if all(trial.run.id in known for trial in trials):  # a small space is used up
                return

    def _rounded(self, point: Flat) -> Flat:
        return {key: self.space.rounded(key, value) for key, value in point.items()}

    def _progress(self) -> str:
        if not self._trials:
            return "Starting from the presets"
        best = min(trial.run.val_nll for trial in self._trials)
        return f"Searching; the best is {best:.3f}"

    def _has_time_for_more(self) -> bool:
        if self._elapsed() < TRIALS_END * self.budget:
            return True  # the first trials pay for loading, so their times would end it at once
        leaders = _ranked(self._trials)
        if not leaders or self._trials_are_previews:
            return False
        # All that is still to come, counted in trials.
        final_runs = FINALISTS * FINAL_SEEDS + self.workers
        finals = final_runs * self.space.final_folds / self.space.trial_folds
        probes = 2 * len(self.space.dimensions)
        to_come = self._batch_size + probes + finals
        seconds_each = max(trial.run.seconds for trial in leaders[:FINALISTS])
        overhead = min(self._elapsed() * self.workers / self._spent, 1.5)
        return to_come * seconds_each * overhead < self._core_seconds_left()

    def _probe(self, allowance: float) -> Search:
        """If there is time, find out which settings matter around the best trial."""
        best = _ranked(self._trials)[0]
        points = [best.point, *self.space.moves(best.point)]
        if len(points) * best.run.seconds < self._core_seconds_left():
            why = "Moving one setting at a time, to see which matter"
            self._trials += yield from self._run(why, points, allowance, "probe")

    def _lengthen(
        self, leaders: list[Trial], allowance: float
    ) -> Generator[Batch, list[Run], list[Trial]]:
        """Give the best trials more compute, and return the results, best first."""
        points = []
        for trial in leaders[: max(PROMOTED, self.workers // 2)]:
            points += [trial.point, self._grown(trial, LONGER)]
        why = f"Giving the best trials {LONGER} times the compute, as they are and grown"
        trials = yield from self._run(why, points, LONGER * allowance, "longer")
        return _ranked(trials)

    def _finals(self, finalists: list[Trial], grow: bool) -> Search:
        """Train the finalists on fresh seeds. If they `grow`, they share all the time left."""
        folds = self.space.final_folds
        first_seed = self.space.seed + 1
        seeds = range(first_seed, first_seed + FINAL_SEEDS)
        rounds = math.ceil(len(finalists) * FINAL_SEEDS / self.workers)
        real_seconds = self._core_seconds_left() / self.workers / rounds
        allowance = real_seconds * self._estimated / self._spent  # in the estimates' terms
        evals: Flat = {} if "evals" in self.space.fixed else {"evals": FINAL_EVALS}

        wanted = []
        for trial in finalists:
            point = trial.point
            steps = trial.run.settings["steps"]
            as_it_is = self._estimate(trial, folds)
            if grow and allowance > as_it_is:
                point = self._grown(trial, allowance / as_it_is)
                steps = self._steps(point, allowance, folds)
            settings = point | evals | {"steps": steps, "data.folds": folds}
            wanted += [settings | {"seed": seed} for seed in seeds]
        runs = yield Batch(f"Training the best {len(finalists)} on fresh seeds", wanted, "final")

        search_chose_folds = folds > 1 and "data.folds" not in self.space.fixed
        if search_chose_folds and any(run.trained for run in runs):
            winner = self.choose() | evals | {"data.folds": 1, "seed": first_seed}
            yield Batch("Training the model to keep", [winner], "model")

    def _run(
        self, why: str, points: list[Flat], allowance: float, stage: Stage
    ) -> Generator[Batch, list[Run], list[Trial]]:
        """Run a trial at each point. One that has no steps of its own gets the allowance."""
        folds = self.space.trial_folds
        wanted = []
        for point in points:
            steps = point.get("steps") or self.space.fixed.get("steps")
            if not steps:
                steps = self._steps(point, allowance, folds)
            wanted.append(point | {"steps": steps, "data.folds": folds})
        runs = yield Batch(why, wanted, stage)

        trials = [Trial(point, run) for point, run in zip(points, runs, strict=True)]
        already_counted = {trial.run.id for trial in self._trials}
        for trial in trials:
            if trial.run.id not in already_counted:
                self._spent += max(trial.run.seconds, 1e-3)
                self._estimated += self._estimate(trial, folds)
        return trials

    def _estimate(self, trial: Trial, folds: int) -> float:
        return self.space.step_seconds(trial.point) * trial.run.number("steps") * folds

    def _steps(self, point: Flat, allowance: float, folds: int) -> int:
        """Return the steps that fit the allowance, to two figures."""
        steps = allowance / folds / self.space.step_seconds(point)
        return max(10, int(float(f"{steps:.2g}")))

    def _grown(self, trial: Trial, times: float) -> Flat:
        """Return the trial's point, adapted to this many times the compute.

        Short trials favour small models without dropout. With more compute, parameters should grow
        as its square root, and dropout as far as the trial was starting to overfit.
        """
        gap = trial.run.val_nll - (trial.run.metrics.train_nll or 0)
        more_dropout = min(max(gap, 0), 0.1) * math.log2(times) / 4
        grown = dict(trial.point)
        for key in ("n_hidden", "dropout", "emb_dropout"):
            value = trial.point.get(key)
            if not isinstance(value, int | float):
                continue
            if isinstance(self.space.dimensions[key], CategoricalDistribution):
                continue
            larger = value * times**0.25 if key == "n_hidden" else value + more_dropout
            grown[key] = self.space.rounded(key, type(value)(larger))
        return grown


def _ranked(trials: list[Trial]) -> list[Trial]:
    """Return the distinct trials that gave a model, best first."""
    distinct = {trial.run.id: trial for trial in trials if trial.run.trained}
    return sorted(distinct.values(), key=lambda trial: trial.run.val_nll)
