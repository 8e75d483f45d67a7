"""A sweep with what the store holds of it: as evidence, and the answer that follows from that."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from lmexp.data.audit import Audit
from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.settings.values import Flat, Value
from lmexp.stats import Candidate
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
