"""A sweep together with what the store holds of its runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from lmexp.commands.seeds import seeds_without_effect
from lmexp.data.audit import Audit
from lmexp.errors import LmexpError
from lmexp.settings.values import Flat, Value
from lmexp.stats import Band, Candidate, Metric, without
from lmexp.stats.estimator import Array
from lmexp.store import WORDS, Damaged, Run, Series, Stage, Store, Sweep, SweepKind, word_lists
from lmexp.store.records import Status
from lmexp.studies.script_scores import cost_of, is_a_size, metric_of
from lmexp.terminal import say
from lmexp.wording import label

SIZES = ("block_size", "emb_dim", "n_hidden", "n_layers", "steps", "batch_size")
FRACTION = "data.fraction"  # the one data setting that leaves the validation words alone

EntryStatus = Status | Literal["missing", "damaged"]


@dataclass
class Entry:
    """A run that a sweep asked for, whether or not the store has it."""

    id: str
    values: Flat  # of the varied keys that its model has
    status: EntryStatus
    run: Run | None

    @property
    def has_result(self) -> bool:
        """Whether it says something of its configuration, as a run that diverged does too."""
        return self.status in ("finished", "diverged")


def _read_entry(store: Store, run_id: str, values: Flat) -> Entry:
    try:
        run = store.run(run_id)
    except Damaged as error:
        say(str(error))
        return Entry(run_id, values, "damaged", None)
    if run is None:
        return Entry(run_id, values, "missing", None)
    return Entry(run_id, values, run.status, run)


def grouped(entries: Iterable[Entry], keys: Sequence[str]) -> list[tuple[Flat, list[Entry]]]:
    """Group the entries by their values of these keys, and return each group with its values."""
    groups: dict[tuple[tuple[str, Value], ...], list[Entry]] = defaultdict(list)
    for entry in entries:
        values = tuple((key, entry.values[key]) for key in keys if key in entry.values)
        groups[values].append(entry)
    return [(dict(values), group) for values, group in groups.items()]


def trained(entries: Iterable[Entry]) -> list[Run]:
    """Return the runs among the entries that gave a model."""
    return [entry.run for entry in entries if entry.run and entry.run.trained]


def candidate(store: Store, values: Flat, runs: Sequence[Run]) -> Candidate:
    """Make a candidate from the runs of one configuration at one rate."""
    losses = {}
    diverged = []
    for run in runs:
        seed = run.settings["seed"]
        if run.trained:
            losses[seed] = np.array([run.loss]) if run.script else store.tensors(run, WORDS)["nll"]
        elif run.status == "diverged":
            diverged.append(seed)
    first = runs[0]
    lr = first.settings.get("lr")
    rate = lr if isinstance(lr, float) else None  # it may be "auto", and a script may have none
    cost = cost_of(values) if first.script else (first.n_params, first.flops)
    return Candidate(values, cost, losses, diverged, rate)


def tokens_of(store: Store, run: Run) -> Array:
    """Return the number of tokens in each validation word. A script's score is a single word."""
    return np.ones(1) if run.script else store.tensors(run, WORDS)["tokens"]


def names_data(key: str) -> bool:
    """Say whether the key changes the validation words. Runs that differ in it are not compared."""
    return key.startswith("data.") and key != FRACTION


def _default_eps(sweep: Sweep, runs: Sequence[Run]) -> float:
    """In a challenge the champion sets the scale, so that every challenger meets the same ε."""
    of_champion = [run for run in runs if run.id in sweep.stages.get("champion", [])]
    scores = [run.score for run in of_champion or runs]
    return metric_of(sweep.script).default_eps(scores) if scores else sweep.eps


def _apart_from_rate(values: Flat) -> str:
    return repr(without(values, "lr"))


def _data_values(values: Flat) -> Flat:
    return {key: value for key, value in values.items() if names_data(key)}


@dataclass
class Study:
    """One stage of a sweep, by default the sweep proper, with its stored runs."""

    store: Store
    sweep: Sweep
    everything: dict[str, Entry]  # the entries of all the stages, by run id
    stage: Stage = "grid"

    @classmethod
    def of(cls, store: Store, sweep: Sweep) -> Self:
        """Read a sweep's runs from the store."""
        entries = [_read_entry(store, run_id, values) for run_id, values in sweep.runs.items()]
        if sweep.eps_follows_score:
            sweep = replace(sweep, eps=_default_eps(sweep, trained(entries)))
        return cls(store, sweep, {entry.id: entry for entry in entries})

    @cached_property
    def metric(self) -> Metric:
        return metric_of(self.sweep.script, self.every_run)

    def band(self, eps: float | None = None) -> Band:
        """By default, ε is the one that the sweep was run with."""
        return Band(self.sweep.eps if eps is None else eps, self.metric)

    def at(self, stage: Stage) -> Self:
        """Return another stage of the same sweep."""
        return replace(self, stage=stage)

    @cached_property
    def entries(self) -> list[Entry]:
        run_ids = self.sweep.stages.get(self.stage, [])
        return [self.everything[run_id] for run_id in run_ids if run_id in self.everything]

    @property
    def runs(self) -> list[Run]:
        """The stored runs of this stage."""
        return [entry.run for entry in self.entries if entry.run]

    @property
    def every_run(self) -> list[Run]:
        """The stored runs of all the stages."""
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
        """The varied settings whose values can be compared."""
        return [key for key in self.keys if not names_data(key) and key != "task"]

    @cached_property
    def configurations(self) -> list[tuple[Flat, list[Entry]]]:
        """Each combination of the varied settings, with the entries of its seeds."""
        return grouped(self.entries, self.keys)

    @cached_property
    def sizes(self) -> list[str]:
        """The varied keys whose larger values cost more.

        In a user's model, those are the whole numbers that add parameters.
        """
        return [key for key in self.keys if self._is_size(key)]

    def _is_size(self, key: str) -> bool:
        having_key = [entry for entry in self.entries if key in entry.values]
        if names_data(key) or any(type(entry.values[key]) is not int for entry in having_key):
            return False
        if self.sweep.script:
            return is_a_size(key)
        if key in SIZES:
            return True
        other_keys = [other for other in self.keys if other != key]
        return any(_adds_parameters(key, line) for _, line in grouped(having_key, other_keys))

    @cached_property
    def audits(self) -> dict[str, Audit]:
        """The audit of each word list, by `Run.scored_on`.

        If data.fraction varies, it is the audit of the largest share.
        """
        if self.sweep.script:
            return {}
        data_ids = {}
        for run in sorted(self.runs, key=lambda run: run.number(FRACTION)):
            data_ids[run.scored_on] = run.data
        audits = {}
        for scored_on, data_id in data_ids.items():
            if audit := word_lists.stored_audit(self.store, data_id):
                audits[scored_on] = audit
        return audits

    @cached_property
    def series(self) -> Series | None:
        """The series that this sweep is part of, if it is a challenge."""
        if self.sweep.kind != SweepKind.CHALLENGE:
            return None
        for series in self.store.all_series():
            if any(challenge.sweep == self.sweep.id for challenge in series.challenges):
                return series
        return None

    def _data_settings(self, scored_on: str) -> Flat:
        entry = next(e for e in self.entries if e.run and e.run.scored_on == scored_on)
        return _data_values(entry.values)

    def data_name(self, scored_on: str) -> str:
        """Name the varied settings that set this word list or split apart from the others."""
        return label(self._data_settings(scored_on))

    def by_data(self) -> list[Self]:
        """Split the study into one for each word list or split that has a stored run."""
        lists = dict.fromkeys(run.scored_on for run in self.runs)
        if len(lists) == 1:
            return [self]
        return [self._only(scored_on) for scored_on in lists]

    def _only(self, scored_on: str) -> Self:
        data_settings = self._data_settings(scored_on)
        entries = {}
        for entry in self.entries:
            if entry.run:
                belongs = entry.run.scored_on == scored_on
            else:  # a missing run has only its settings to go by
                belongs = _data_values(entry.values) == data_settings
            if belongs:
                entries[entry.id] = entry
        return replace(self, everything=entries)

    @property
    def is_complete(self) -> bool:
        """Whether the stage has a model, and each of its configurations has a result."""
        for _, entries in self.configurations:
            if not any(entry.has_result for entry in entries):
                return False
        return bool(self.trained)

    def best(self) -> Run:
        """Return the run with the lowest loss. The caller sees to it that they share their data."""
        if not self.trained:
            raise LmexpError(
                f"Sweep {self.sweep.id} has no trained model. Name a run from `lmexp runs --all`."
            )
        return min(self.trained, key=lambda run: run.loss)

    def candidates(self, among: Iterable[Entry]) -> list[Candidate]:
        """Make a candidate for each configuration and rate that has a result."""
        candidates = []
        for values, entries in grouped(among, self.keys):
            runs = [entry.run for entry in entries if entry.run and entry.status != "failed"]
            if runs and runs[0].settings.get("task") != "lr_find":
                option = candidate(self.store, values, runs)
                missing_rates = self._missing_rates.get(_apart_from_rate(values), [])
                if self._seed_may_be_ignored:  # and then all its seeds are no better than one
                    option.losses = dict(list(option.losses.items())[:1])
                candidates.append(replace(option, entries=entries, missing_rates=missing_rates))
        return candidates

    @cached_property
    def _seed_may_be_ignored(self) -> bool:
        return bool(seeds_without_effect(self.every_run))

    @cached_property
    def _missing_rates(self) -> dict[str, list[float]]:
        """For each configuration, the rates at which it has no result though another has one."""
        with_result = {entry.values.get("lr") for entry in self.entries if entry.has_result}
        missing = defaultdict(list)
        for values, entries in self.configurations:
            rate = values.get("lr")
            if any(entry.has_result for entry in entries):
                continue
            if isinstance(rate, int | float) and rate in with_result:
                missing[_apart_from_rate(values)].append(rate)
        return missing

    def tokens(self, run: Run) -> Array:
        """Return the number of tokens in each of the run's validation words."""
        return tokens_of(self.store, run)

    def troubles(self, among: Sequence[Entry] = (), limit: int = 12) -> list[str]:
        """Return one line for each way that runs fell short, which names up to `limit` of them."""
        by_status = defaultdict(list)
        for entry in among or self.entries:
            if entry.status != "finished":
                by_status[entry.status].append(self.sweep.label(entry.id))
        lines = []
        for status, names in by_status.items():
            shown = names[:limit]
            if len(names) > limit:
                shown.append(f"and {len(names) - limit:,} more")
            lines.append(f"{status.title()}: {'; '.join(shown)}.")
        return lines


def _adds_parameters(key: str, line: Sequence[Entry]) -> bool:
    """Say whether the parameters grow with `key`, among entries that differ in no other key."""
    by_value: dict[Any, int] = {e.values[key]: e.run.n_params for e in line if e.run}
    counts = [by_value[value] for value in sorted(by_value)]
    return len(set(counts)) > 1 and counts == sorted(counts)
