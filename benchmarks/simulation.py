"""A simulated executor, whose scores are drawn from a known truth, for the real workflows.

With it come the two other things that a workflow needs: a factory of jobs, and a store, which is
kept in memory so that thousands of searches take seconds.
"""

import io
import json
import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
from safetensors import numpy as safetensors

from lmexp.execution.executor import Assignment
from lmexp.execution.jobs import Job
from lmexp.package import digest
from lmexp.settings.defaults import defaults
from lmexp.settings.options import Options
from lmexp.settings.values import Flat, nest
from lmexp.store import WORDS, Run, Store, Tracking
from lmexp.store.folder import pack
from lmexp.store.records import Metrics, Provenance, Script
from lmexp.wording import override
from lmexp.workflows.plan import Plan

WORD_COUNT = 120
SCRIPT = Script(["train", "{seed}"], "val_loss", maximize=False)
SHARED_SETTINGS: Flat = {
    "task": "train",
    "optimizer": "sgd",
    "lr": "auto",  # unless a world gives a rate, there is none to find
    "steps": 100,
    "batch_size": 1,
    "seed": 0,
    "init_from": None,
    "data.folds": 1,
    "data.fraction": 1.0,
    "data.val_path": None,
}


@dataclass(frozen=True)
class Noise:
    """What makes a run's score differ from the truth."""

    by_seed: float  # the deviation of one run's score
    by_words: float  # that of a difference between two configurations; 0 leaves only a score
    heavy_tails: bool = False  # Student's t with three degrees of freedom, at the same deviation
    failing: float = 0.0  # the share of a configuration's seeds that diverge, at any rate
    decimals: int | None = None  # if given, the runs are a user's script that prints so many


@dataclass(frozen=True)
class SimulatedJobs:
    """A JobFactory for runs that have settings, but no model and no words."""

    base: Flat = field(default_factory=dict)

    def job(self, values: Flat, number: int = 0) -> Job:
        given = self.base | values
        settings = SHARED_SETTINGS | given
        return Job(
            id=digest(json.dumps(settings, sort_keys=True))[:12],
            settings=settings,
            scored_on="simulated",
            overrides={key: override(key, value) for key, value in given.items()},
        )

    def as_stored(self, run: Run) -> "SimulatedJobs":
        return SimulatedJobs(run.settings)


def _never(**_) -> float:
    return 0.0


def _one(**_) -> float:
    return 1.0


@dataclass
class Simulator:
    """An Executor. Its functions take a run's values of `keys` as keyword arguments."""

    store: Store
    keys: Sequence[str]
    truth: Callable[..., float]  # the expected loss
    noise: Noise
    trial: int = 0  # worlds with different numbers share no luck
    sizes: Sequence[str] = ()  # the keys that multiply the number of parameters
    risk: Callable[..., float] = _never  # of diverging, beside that of the noise
    doomed: Callable[..., float] = _never  # whether a run surely diverges; it also gets the seed
    noisiness: Callable[..., float] = _one  # a factor on the noise from seeds
    # The share of a configuration's seeds that are ruined at any rate, and by how much.
    setback: Callable[..., tuple[float, float]] | None = None
    runs: list[Run] = field(default_factory=list)  # all that it has made

    def run(self, assignment: Assignment, emit) -> list[Run]:
        made = [self.simulate(job, assignment.sweep.id) for job in assignment.jobs]
        self.runs += made
        return made

    def close(self) -> None:
        pass

    def simulate(self, job: Job, sweep_id: str = "") -> Run:
        values = {key: job.settings[key] for key in self.keys}
        losses = self._losses(job, values) + self._ruin(job, values)
        if not np.isfinite(losses).all():
            losses = None
        score = None if losses is None else float(losses.mean())
        run = Run(
            id=job.id,
            status="diverged" if losses is None else "finished",
            settings=job.settings,
            engine="simulated",
            device="cpu",
            scored_on=job.scored_on,
            n_params=int(1000 * math.prod(values[key] for key in self.sizes)),
            flops=job.settings["steps"],
            seconds=0.01,
            metrics=Metrics(val_nll=score),
            tracking=Tracking(job.id, job.id, sweep_id, None, None, weights=False),
            provenance=Provenance({}, python="", machine="", commit=None, source=""),
        )
        files = {}
        if self.noise.decimals is not None:
            run = _as_printed(run, self.noise.decimals)
        elif losses is not None:
            files[WORDS] = pack({"nll": losses, "tokens": np.ones(len(losses))})
        self.store.publish(run, files)
        return run

    def _random(self, *causes: object) -> np.random.Generator:
        """Return a generator that gives the same numbers whenever the causes are the same."""
        return np.random.default_rng([self.trial, zlib.crc32(repr(causes).encode())])

    def _ruin(self, job: Job, values: Flat) -> float:
        """Return what bad luck adds to the run's loss, which is infinite if it diverges."""
        if self.doomed(seed=job.settings["seed"], **values):
            return math.inf
        risk = self.risk(**values)
        if risk and self._random("risk", job.id).random() < risk:
            return math.inf
        share, ruin = self.setback(**values) if self.setback else (self.noise.failing, math.inf)
        if not share:
            return 0.0
        chance = self._random("failing", _but_the_rate(values), job.settings["seed"])
        return ruin if chance.random() < share else 0.0

    def _losses(self, job: Job, values: Flat) -> np.ndarray:
        """Return the loss on each validation word. Their mean is the run's score."""
        folds = job.settings["data.folds"]
        by_seed = self.noise.by_seed * self.noisiness(**values) / math.sqrt(folds)
        chance = self._random("seed", job.id)
        luck = chance.standard_t(3) / math.sqrt(3) if self.noise.heavy_tails else chance.normal()
        if not self.noise.by_words:
            return np.array([self.truth(**values) + by_seed * luck])

        # Part of a seed's luck is the same on every word, and part differs from word to word.
        scatter = chance.normal(size=WORD_COUNT) * math.sqrt(WORD_COUNT)
        of_the_seed = by_seed * (0.8 * luck + 0.6 * scatter)
        # Some words suit a configuration better than others do, at any rate and on any seed.
        suitability = self._random("words", _but_the_rate(values), folds).normal(size=WORD_COUNT)
        of_the_words = suitability * self.noise.by_words * math.sqrt(WORD_COUNT / (2 * folds))
        return self.truth(**values) + of_the_seed + of_the_words


def _as_printed(run: Run, decimals: int) -> Run:
    """Return the record that a script would get."""
    metrics = Metrics()
    if run.trained:
        score = round(run.val_nll, decimals)
        metrics = Metrics(score=score, rounding=10.0**-decimals, printed=run.id)
    return replace(run, script=SCRIPT, metrics=metrics)


def _but_the_rate(values: Flat) -> list:
    return [value for key, value in values.items() if key != "lr"]


class MemoryStore(Store):
    """It keeps the records that a Store would write to its folder."""

    def __init__(self) -> None:
        self.root = Path("runs").absolute()
        self._runs = {}
        self._words = {}
        self._sweeps = {}
        self._series = {}

    def read(self, name):
        return None

    def locked(self, name, wait=False):
        return nullcontext(True)

    def save_sweep(self, sweep):
        self._sweeps[sweep.id] = sweep

    def sweeps(self):
        return list(self._sweeps.values())

    def save_series(self, series):
        self._series[series.name] = series

    def all_series(self):
        return list(self._series.values())

    def run_ids(self):
        return sorted(self._runs)

    def resolve(self, name):
        return name if name in self._runs else super().resolve(name)

    def run(self, run_id):
        return self._runs.get(run_id)

    def tensors(self, run, name):
        return self._words[run.id]

    def publish(self, run, files):
        self._runs[run.id] = run
        if WORDS in files:
            self._words[run.id] = safetensors.load(files[WORDS])


@cache
def _default_options() -> Options:
    config = nest(defaults() | {"wandb.mode": "disabled", "budget": 1e9})
    return Options.model_validate({key: config[key] for key in Options.model_fields})


def plan_of(jobs: Sequence[Job], store: Store, rate_is_fixed: bool = False, **options) -> Plan:
    plan = Plan(jobs=jobs, options=_default_options().model_copy(update=options), store=store)
    return replace(plan, rate_is_fixed=rate_is_fixed, quiet=True)


def silently(workflow: Callable, *arguments):
    with redirect_stdout(io.StringIO()):
        return workflow(*arguments)
