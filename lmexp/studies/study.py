"""A sweep with what the store holds of it: as evidence, and the answer that follows from that."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lmexp.data.audit import Audit
from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.settings.values import Flat, Value
from lmexp.stats import Band, Candidate, Evidence, Ranking
from lmexp.stats.recommendation import at_own_rates
from lmexp.store import WORDS, Damaged, Run, Series, Stage, Store, Sweep, SweepKind, word_lists
from lmexp.terminal import say
from lmexp.wording import label

SIZES = ("block_size", "emb_dim", "n_hidden", "n_layers", "steps", "batch_size")
FRACTION = "data.fraction"  # the one data setting that leaves the validation words alone


@dataclass
class Entry:
    id: str
    values: Flat  # of the varied keys that its model has
    status: str  # the run's, or "missing" or "damaged"
    run: Run | None


def grouped(entries: Iterable[Entry], keys: Sequence[str]) -> list[tuple[Flat, list[Entry]]]:
    """The entries that share their values of these keys, with those values."""
    groups: dict[tuple[tuple[str, Value], ...], list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[tuple((k, entry.values[k]) for k in keys if k in entry.values)].append(entry)
    return [(dict(values), some) for values, some in groups.items()]


def trained(entries: Iterable[Entry]) -> list[Run]:
    return [entry.run for entry in entries if entry.run and entry.run.trained]


def candidate(store: Store, values: Flat, runs: Sequence[Run]) -> Candidate:
    losses = {r.settings["seed"]: store.tensors(r, WORDS)["nll"] for r in runs if r.trained}
    diverged = [run.settings["seed"] for run in runs if run.status == "diverged"]
    rate = runs[0].settings["lr"]
    cost = runs[0].n_params, runs[0].flops
    return Candidate(values, cost, losses, diverged, rate if isinstance(rate, float) else None)


def scored(candidate: Candidate) -> list[Entry]:
    """Its entries, but for the seeds that only chose its rate."""
    seeds = {*candidate.losses, *candidate.diverged}
    return [e for e in candidate.entries if e.run and e.run.settings["seed"] in seeds]


def names_data(key: str) -> bool:
    """Runs that differ in such a key cannot be compared."""
    return key.startswith("data.") and key != FRACTION


@dataclass
class Study:
    """One stage of a sweep; by default the sweep proper."""

    store: Store
    sweep: Sweep
    everything: dict[str, Entry]  # of all the stages, by id
    stage: Stage = "grid"

    @classmethod
    def of(cls, store: Store, sweep: Sweep) -> Self:
        everything = {}
        for run_id, values in sweep.runs.items():
            try:
                run = store.run(run_id)
                status: str = run.status if run else "missing"
            except Damaged as error:
                say(str(error))
                run, status = None, "damaged"
            everything[run_id] = Entry(run_id, values, status, run)
        return cls(store, sweep, everything)

    def at(self, stage: Stage) -> Self:
        return replace(self, stage=stage)

    @cached_property
    def entries(self) -> list[Entry]:
        ids = self.sweep.stages.get(self.stage, [])
        return [self.everything[i] for i in ids if i in self.everything]

    @property
    def runs(self) -> list[Run]:
        return [entry.run for entry in self.entries if entry.run]

    @property
    def every_run(self) -> list[Run]:
        return [entry.run for entry in self.everything.values() if entry.run]

    @property
    def trained(self) -> list[Run]:
        return trained(self.entries)

    @property
    def keys(self) -> list[str]:
        """The varied settings, without the seed."""
        return [key for key in self.sweep.keys if key != "seed"]

    @property
    def questions(self) -> list[str]:
        """Those of them whose values can be compared."""
        return [key for key in self.keys if not names_data(key) and key != "task"]

    @cached_property
    def configurations(self) -> list[tuple[Flat, list[Entry]]]:
        return grouped(self.entries, self.keys)

    @cached_property
    def sizes(self) -> list[str]:
        """The varied keys whose larger values cost more. In a user's model, those are the whole
        numbers that add parameters."""
        return [key for key in self.keys if self._is_size(key)]

    def _is_size(self, key: str) -> bool:
        having = [entry for entry in self.entries if key in entry.values]
        if any(type(entry.values[key]) is not int for entry in having):
            return False
        if key in SIZES or names_data(key):
            return key in SIZES
        for _, line in grouped(having, [other for other in self.keys if other != key]):
            counts = {e.values[key]: e.run.n_params for e in line if e.run}
            rising = [counts[value] for value in sorted(counts)]  # type: ignore[type-var]
            if rising and rising == sorted(rising) and rising[0] < rising[-1]:
                return True
        return False

    @cached_property
    def audits(self) -> dict[str, Audit]:
        """By `Run.scored_on`; of the most training words, if data.fraction varies."""
        fullest = sorted(self.runs, key=lambda run: run.number(FRACTION))
        ids = {run.scored_on: run.data for run in fullest}
        found = {key: word_lists.stored_audit(self.store, data) for key, data in ids.items()}
        return {key: audit for key, audit in found.items() if audit}

    @cached_property
    def series(self) -> Series | None:
        """The one that a challenge is part of."""
        every = self.store.all_series() if self.sweep.kind == SweepKind.CHALLENGE else []
        return next((s for s in every if any(c.sweep == self.sweep.id for c in s.challenges)), None)

    def data_name(self, scored_on: str) -> str:
        """The varied settings that set this word list or split apart from the sweep's others."""
        entry = next(e for e in self.entries if e.run and e.run.scored_on == scored_on)
        return label({key: value for key, value in entry.values.items() if names_data(key)})

    def by_data(self) -> list[Self]:
        lists = dict.fromkeys(run.scored_on for run in self.runs)
        if len(lists) < 2:
            return [self] * len(lists)
        parts = []
        for scored_on in lists:
            name = self.data_name(scored_on)
            mine = (e for e in self.entries if e.run or name in label(e.values))
            own = {e.id: e for e in mine if not e.run or e.run.scored_on == scored_on}
            parts.append(replace(self, everything=own))
        return parts

    def best(self) -> Run:
        """The caller sees to it that the runs share their data."""
        if not self.trained:
            raise LmexpError(
                f"Sweep {self.sweep.id} has no trained model. Name a run from `lmexp runs --all`."
            )
        return min(self.trained, key=lambda run: run.val_nll)

    def candidates(self, among: Iterable[Entry]) -> list[Candidate]:
        """One for each configuration and rate that has a result."""
        found = []
        for values, entries in grouped(among, self.keys):
            runs = [e.run for e in entries if e.run and e.status != "failed"]
            if runs and runs[0].settings["task"] == "train":
                found.append(replace(candidate(self.store, values, runs), entries=entries))
        return found

    def tokens(self, run: Run) -> Array:
        return self.store.tensors(run, WORDS)["tokens"]

    def troubles(self, among: Sequence[Entry] = (), limit: int = 12) -> list[str]:
        """One line for each way that runs fell short, naming them."""
        by_status = defaultdict(list)
        for entry in among or self.entries:
            if entry.status != "finished":
                by_status[entry.status].append(self.sweep.label(entry.id))
        return [
            f"{status.title()}: {'; '.join(names[:limit])}"
            + (f"; and {len(names) - limit:,} more." if len(names) > limit else ".")
            for status, names in by_status.items()
        ]


def evidence(study: Study) -> Evidence:
    """Of one stage, on one word list."""
    options, sweep = study.candidates(study.entries), study.sweep
    tokens = study.tokens(study.best()) if study.trained else np.ones(1)
    if sweep.kind == SweepKind.TUNE:  # to which the rate is a setting like any other
        return Evidence(options, tokens, held=True)
    grid = study.at("grid")
    candidates = at_own_rates(options)
    if study.stage != "grid":  # a later stage keeps the rates that the grid has found
        before = {repr(c.values): c.rates for c in at_own_rates(grid.candidates(grid.entries))}
        candidates = [replace(c, rates=before.get(repr(c.values), {})) for c in candidates]
    keys = [key for key in study.keys if not key.startswith("data.") and key not in ("lr", "task")]
    longest = [a["lengths"]["max"] for a in study.audits.values() if a["kind"] == "list"]
    return Evidence(
        candidates,
        tokens,
        sizes=study.sizes,
        choices=[key for key in keys if key not in study.sizes],
        earlier=[values for values, _ in grid.configurations],
        held="lr" not in study.keys and any(word.startswith("lr=") for word in sweep.command),
        limits={"block_size": longest[0]} if longest else {},
    )


def overfitting(found: Evidence, eps: float) -> list[Run]:
    """The runs at their best rates that ended more than ε above their best, worst first."""
    runs = trained(entry for candidate in found.candidates for entry in candidate.entries)
    return sorted((run for run in runs if run.overfit > eps), key=lambda run: -run.overfit)


def _whole(study: Study) -> bool:
    """Whether each of the stage's configurations has a result."""
    done = ("finished", "diverged")
    results = (any(entry.status in done for entry in some) for _, some in study.configurations)
    return bool(study.trained) and all(results)


def deciding(study: Study) -> Study:
    """The latest stage that can be judged."""
    later: tuple[Stage, ...] = ("final", "longer", "folds")
    return next((study.at(stage) for stage in later if _whole(study.at(stage))), study)


@dataclass
class Answer:
    study: Study  # at the stage that decides
    ranking: Ranking
    runs: list[Run]  # the recommended configuration's, in that stage
    run: Run  # the one to use
    overfitting: list[Run]
    whole: bool
    longer: Ranking | None  # the same question at four times the steps

    @property
    def settled(self) -> bool:
        unfinished = self.study.sweep.stopped or not self.whole
        return self.ranking.settled and not self.overfitting and not unfinished


def answer(study: Study, eps: float | None = None) -> Answer:
    band = Band.of(eps, study.sweep.eps)
    last = deciding(study)
    ranking = Ranking(evidence(last), band)
    # Cross-validation rates a configuration, and a run on the usual split is the model to use.
    usual = study.at("model").configurations + study.configurations * (last.stage == "folds")
    runs = trained(ranking.choice.entries)  # the first seed first: the best would be the luckiest
    models = trained(e for values, some in usual if values == ranking.choice.values for e in some)
    check = study.at("check")
    longer = Ranking(evidence(check), band) if _whole(check) else None
    overfit = overfitting(ranking.evidence, band.eps)
    return Answer(last, ranking, runs, (models or runs)[0], overfit, _whole(last), longer)


def holds_longer(found: Answer) -> tuple[Candidate | None, Candidate | None]:
    """The choice in the longer check, unless it diverges there, and what should replace it."""
    longer = found.longer
    values = found.ranking.choice.values
    ours = longer and next((c for c in longer.field if c.values == values), None)
    if not longer or not ours:
        return None, None
    theirs, band = longer.choice, longer.band
    cheaper_will_do = theirs.cost < ours.cost and longer.loss[theirs] < band.lower
    return ours, theirs if cheaper_will_do or longer.loss[ours] > band.upper else None


def importances(study: Study) -> dict[str, float]:
    """From a tuning's probes: how much each setting alone can add to the best trial's loss."""
    entries = study.at("probe").entries
    if not entries or not (base := entries[0].run):
        return {}
    found: dict[str, float] = {}
    for entry in entries[1:]:
        ours = entries[0].values
        moved = [k for k in study.keys if k in ours and entry.values.get(k, ours[k]) != ours[k]]
        if entry.run and moved:
            # The steps follow the other settings where trials get equal compute.
            key = "model" if "model" in moved else min(moved, key=lambda key: key == "steps")
            found[key] = max(found.get(key, 0.0), entry.run.val_nll - base.val_nll)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def linked(study: Study, key: str) -> list[str]:
    """The settings that follow `key`, as n_hidden does after n_hidden=${emb_dim}."""
    if key in ("model", "experiment", "optimizer", "schedule"):  # each is a choice of several
        return []
    found: dict[str, None] = {}
    for _, line in grouped(study.entries, [other for other in study.sweep.keys if other != key]):
        settings = [entry.run.settings for entry in line if entry.run]
        for own in settings:
            found |= {name: None for name, value in own.items() if value != settings[0].get(name)}
    return [name for name in found if name != key]
