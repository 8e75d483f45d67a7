"""What the store says of a run, a sweep and a series. docs/store.md describes the files."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from lmexp.answer import Record
from lmexp.settings.values import Flat, Value
from lmexp.wording import label

METRICS = ("train_nll", "val_nll", "best_val_nll", "best_step", "suggested_lr")
SHORT_HASH = 8  # the digits of a hash of code that are shown
READER = 3  # the version of lmexp's readers of files; misreadings.py says how older ones erred
Status = Literal["finished", "diverged", "failed"]
# Why a search ran a run: "grid" is the sweep proper. docs/store.md explains the others.
Stage = Literal["grid", "folds", "check", "probe", "longer", "final", "model", "champion"]
Outcome = Literal["first", "better", "worse", "same", "undecided", "failed"]
Row = dict[str, float | None]  # docs/store.md lists the columns
Cost = dict[str, float]  # each amount that max_cost limits, by its name in a sentence


@dataclass
class Metrics:
    """What a run measured. A value is None if the run's task or its end did not give it."""

    train_nll: float | None = None
    val_nll: float | None = None
    best_step: int | None = None
    best_val_nll: float | None = None
    late_gain: float | None = None  # per doubling of steps, over the run's last 40%
    kept_step: int | None = None  # with early_stop
    suggested_lr: float | None = None
    note: str | None = None  # why the finder has no suggestion, or a script counts as diverged

    # A user's script has these in place of all the others.
    score: float | None = None  # the last value of its metric
    rounding: float | None = None  # one unit of that value's last printed digit
    printed: str | None = None  # a hash of all its scores, which shows whether its seed matters


@dataclass
class Script:
    """A user's own command, which takes the place of a model."""

    words: list[str]  # with {NAME} in the places of its settings
    metric: str
    maximize: bool


@dataclass
class Tracking:
    """A run's place in wandb."""

    id: str
    name: str
    group: str
    project: str | None  # None leaves it to wandb's settings
    entity: str | None
    weights: bool  # whether they are logged as an artifact


@dataclass
class Provenance:
    """The software and the machine that a run was made with."""

    versions: dict[str, str]
    python: str
    machine: str
    commit: str | None
    source: str  # the short hash of all the code that the result depends on


@dataclass(kw_only=True)
class Run:
    """One run's record. A run without a word list or a model leaves those fields as they are."""

    id: str
    status: Status
    settings: Flat
    engine: str  # the one that ran
    device: str

    # Its word list
    data: str = ""  # the id of the words and their split
    scored_on: str = ""  # runs that share it can be compared
    alphabet: str | list[str] = ""  # a list if the tokens are words
    reader: int = READER  # the version of the readers that turned its files into words

    # Its model and other parts. `sources` has each part's files and their hashes, its own first.
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    # Where each of the user's files among them was. An older lmexp did not say.
    locations: dict[str, dict[str, str]] = field(default_factory=dict)
    defaults: Flat = field(default_factory=dict)  # of the settings that those files declare
    embedding: str | None = None  # the tensor that has a row for each token
    witnesses: list[str] = field(default_factory=list)  # words that show that it scores as it did
    n_params: int = 0
    flops: int = 0

    # In place of all those, a user's command and the id of its files in snapshots/
    script: Script | None = None
    snapshot: str = ""

    seconds: float
    metrics: Metrics
    tracking: Tracking
    provenance: Provenance
    error: str | None = None
    date: str | None = None  # when it ended, in ISO 8601; format 1 did not say
    files: dict[str, int] = field(default_factory=dict)  # each other file's CRC-32

    @property
    def trained(self) -> bool:
        """Whether it trained to its end, and so has a score."""
        return self.status == "finished" and not self.range_test

    @property
    def range_test(self) -> bool:
        """Whether it is a finished run of the learning-rate finder."""
        return self.status == "finished" and self.settings.get("task") == "lr_find"

    @property
    def val_nll(self) -> float:
        """Its validation NLL. That is infinite if it gave no model, so that it sorts last."""
        if not self.trained or self.metrics.val_nll is None:
            return float("inf")
        return self.metrics.val_nll

    @property
    def score(self) -> float:
        """A script's own score, or else `val_nll`."""
        return self.val_nll if self.metrics.score is None else self.metrics.score

    @property
    def loss(self) -> float:
        """Its score, negated if a higher one is better. It is infinite if there is no score."""
        is_negated = self.trained and self.script and self.script.maximize
        return -self.score if is_negated else self.score

    @property
    def rise(self) -> float:
        """How far above its best validation NLL it ended, if it was not stopped early.

        That need not be overfitting: `studies.rises` asks what the training loss did.
        """
        if not self.trained or self.settings.get("early_stop") or self.metrics.best_val_nll is None:
            return 0.0
        return self.val_nll - self.metrics.best_val_nll

    @property
    def note(self) -> str | None:
        """Why the run failed, or why the finder has no suggestion."""
        return self.error or self.metrics.note

    def number(self, key: str) -> float:
        """Return a setting that is known to be a number."""
        value = self.settings[key]
        assert isinstance(value, int | float)
        return value

    def row(self) -> Flat:
        """Return the flat form that `lmexp runs` and `load_runs` give."""
        if self.script:
            return {
                "id": self.id,
                "status": self.status,
                **self.settings,
                "metric": self.script.metric,
                "score": self.metrics.score,
                "seconds": self.seconds,
                "note": self.note,
                "sweep": self.tracking.group,
                "date": self.date,
                "source": self.provenance.source,
                "data_id": self.data,
            }
        return {
            "id": self.id,
            "status": self.status,
            **self.settings,
            "engine": self.engine,
            "device": self.device,
            "data_id": self.data,
            "n_params": self.n_params,
            "flops": self.flops,
            **{name: getattr(self.metrics, name) for name in METRICS},
            "seconds": self.seconds,
            "note": self.note,
            "sweep": self.tracking.group,  # the one that trained it
            "date": self.date,
            "source": self.provenance.source,
        }


class SweepKind(StrEnum):
    """The workflow that made a sweep."""

    GRID = "grid"
    SETTLE = "settle"
    TUNE = "tune"
    CHALLENGE = "challenge"

    @property
    def is_search(self) -> bool:
        """A search chooses its own runs, within a budget. A grid runs what it was given."""
        return self is not SweepKind.GRID

    @property
    def module(self) -> str:
        """The module that `python -m` runs for such a sweep."""
        if self in (SweepKind.GRID, SweepKind.SETTLE):
            return "lmexp.train"
        return f"lmexp.{self}"


@dataclass
class Sweep:
    """One command, and the runs that it asked for."""

    id: str
    name: str
    kind: SweepKind
    command: list[str]  # the arguments of `python -m lmexp.train` or `lmexp.tune`
    eps: float
    keys: list[str]  # the settings and presets that vary
    runs: dict[str, Flat]  # each run's values of those keys that its model has
    stages: dict[Stage, list[str]]  # the runs of each stage
    started: float
    stopped: str | None = None  # why a search has not reached its end
    rate_is_fixed: bool = False  # whether the user gave lr, which no search may then move
    script: Script | None = None
    eps_follows_score: bool = False  # if so, `Study.of` works out `eps` from the runs

    def label(self, run_id: str) -> str:
        """Name a run by its values of the keys that vary."""
        return label(self.runs[run_id]) or f"run {run_id}"


class Ground(StrEnum):
    """What the outcome of a challenge rests on."""

    MEASURED = "measured"  # the gain and its bounds
    UNCHANGED = "unchanged"  # it is the champion itself
    FAR_BEHIND = "far behind"  # at two rates, by more than another rate could make up
    DIVERGES = "diverges"  # at the rate given, or at every rate
    UNRELIABLE = "unreliable"  # it diverges on some seeds at any rate
    RUINED = "ruined"  # on some seed it finishes, but far behind
    MENDS_FAILURES = "mends failures"  # it finishes on the seeds where the champion fails
    NO_HELP = "more runs would not help"
    OUT_OF_SEEDS = "out of seeds"  # it has had as many as a challenge may
    BUDGET_SPENT = "budget spent"  # the same command goes on
    CRASHED = "crashed"
    TOO_COSTLY = "too costly"  # for the series' max_cost
    DOES_NOT_LOAD = "does not load"  # its files fail before there is a run
    CHAMPION_FAILS = "champion fails"  # on nearly every seed
    STOPPED = "stopped"  # a job was lost, or could not be made


@dataclass(kw_only=True)
class Challenge(Record):
    """The verdict on one challenger. `gain` is the champion's NLL minus the challenger's."""

    outcome: Outcome
    ground: Ground = Ground.MEASURED
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    val_nll: float | None = None
    run: str  # the challenger's, at its best rate; empty, like `sweep`, if nothing was trained
    champion: str | None  # the run that it was set against
    differences: dict[str, tuple[Value, Value]] = field(default_factory=dict)
    sweep: str
    held: bool  # whether the user gave its rate
    cliff: float | None = None  # its next higher rate, if that diverged on some seed
    scored: list[str] = field(default_factory=list)  # the runs that the verdict rests on
    champion_scored: list[str] = field(default_factory=list)
    champion_seeds: int = 0  # how many the champion has had
    champion_failures: int = 0  # and on how many of those it diverged or crashed
    champion_better: list[str] = field(default_factory=list)  # its runs at a much better rate
    fresh: int  # the first seed that may decide a challenge; those below it choose rates
    # What later challenges learn from it: stats.estimator.Spread, and RateCurve.bend.
    spread: tuple[float, float, int] | None = None
    bend: float | None = None
    cost: Cost = field(default_factory=dict)
    backup: str | None = None  # of the files that revert=true overwrote
    note: str | None = None  # what the user says the edit was
    date: str | None = None  # when it ended, in ISO 8601
    seconds: float | None = None
    runs_trained: int | None = None  # the champion's included
    lines: list[str] = field(default_factory=list)  # the verdict in words

    @property
    def crowned(self) -> bool:
        """Whether the challenger became the champion."""
        return self.outcome in ("first", "better")

    @property
    def exit_status(self) -> int:
        """What a loop goes by: 0 keep the edit, 3 or 1 drop it, 4 run the same command again."""
        if self.crowned:
            return 0
        if self.outcome == "failed":
            return 1
        return 4 if self.ground is Ground.BUDGET_SPENT else 3


@dataclass
class Series:
    """The challenges that share a name, in the order in which they were made."""

    name: str
    challenges: list[Challenge]
    updated: float = 0.0
    max_cost: float | None = None  # as a multiple of the first champion's cost
    script: Script | None = None  # the latest challenger's; they all have one metric

    @property
    def crownings(self) -> list[Challenge]:
        """The challenges that crowned their challenger."""
        return [challenge for challenge in self.challenges if challenge.crowned]

    @property
    def champion(self) -> Challenge | None:
        """The latest challenge that crowned its challenger."""
        crownings = self.crownings
        return crownings[-1] if crownings else None
