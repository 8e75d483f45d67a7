"""A sweep together with what the store holds of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lmexp.errors import LmexpError
from lmexp.runs import datasets
from lmexp.runs.model import Model
from lmexp.runs.records import Run, Sweep
from lmexp.runs.store import Damaged, Folder, Store
from lmexp.terminal import label, say


@dataclass
class Entry:
    id: str
    values: dict[str, Any]  # of the sweep's varied keys
    status: str  # the run's, or "missing" or "damaged"
    run: Run | None


def grouped(entries: Iterable[Entry], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[tuple(entry.values[key] for key in keys)].append(entry)
    return groups


@dataclass
class Study:
    store: Store
    sweep: Sweep

    @cached_property
    def entries(self) -> list[Entry]:
        entries = []
        for run_id in self.sweep.runs:
            try:
                run = self.store.run(run_id)
                status: str = run.status if run else "missing"
            except Damaged as error:
                say(str(error))
                run, status = None, "damaged"
            entries.append(Entry(run_id, self.sweep.values(run_id), status, run))
        return entries

    @property
    def runs(self) -> list[Run]:
        return [entry.run for entry in self.entries if entry.run]

    @property
    def trained(self) -> list[Run]:
        return [run for run in self.runs if run.trained]

    @property
    def keys(self) -> list[str]:
        """The varied settings, without the seed."""
        return [key for key in self.sweep.keys if key != "seed"]

    @cached_property
    def audits(self) -> dict[str, dict[str, Any]]:
        """By data id."""
        ids = dict.fromkeys(run.data for run in self.runs)
        return {i: audit for i in ids if (audit := datasets.stored_audit(self.store, i))}

    def data_name(self, data_id: str) -> str:
        """The varied settings that set this word list or split apart from the sweep's others."""
        entry = next(e for e in self.entries if e.run and e.run.data == data_id)
        return label({key: value for key, value in entry.values.items() if key.startswith("data.")})

    def by_data(self) -> list["Study"]:
        """One study for each word list and split."""
        parts: dict[str, dict[str, list[Any]]] = defaultdict(dict)
        for run in self.runs:
            parts[run.data][run.id] = self.sweep.runs[run.id]
        return [Study(self.store, replace(self.sweep, runs=runs)) for runs in parts.values()]

    def best(self) -> Run:
        if not self.trained:
            raise LmexpError(
                f"Sweep {self.sweep.id} has no trained model. Name a run from `lmexp runs --all`."
            )
        return min(self.trained, key=lambda run: run.metrics["val_nll"])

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


def open_study(store: Folder, sweep: str | None) -> Study:
    opened = Store(store)
    return Study(opened, opened.sweep(sweep))


def open_model(store: Folder, run: str | None, data_path: str | None) -> Model:
    opened = Store(store)
    return Model(opened, find_run(opened, run), data_path)


def stored_runs(store: Store, sweep: str | None) -> list[Run]:
    """A sweep's runs, or with None every run. Those that are not there are named."""
    if sweep is None:
        return list(filter(None, map(store.intact, store.run_ids())))
    study = Study(store, store.sweep(sweep))
    for line in study.troubles():
        if line.startswith("Missing"):
            say(f"{line} Run the sweep's command again to train them.")
    return study.runs


def find_run(store: Store, prefix: str | None) -> Run:
    """The run with this id prefix; by default the best of the latest sweep."""
    if prefix is None:
        return Study(store, store.sweep()).best()
    matches = [run_id for run_id in store.run_ids() if run_id.startswith(prefix)]
    if len(matches) > 1:
        raise LmexpError(
            f"'{prefix}' fits several runs: {', '.join(matches[:6])}. Type more of the id."
        )
    if not matches or not (run := store.run(matches[0])):
        raise LmexpError(f"No run '{prefix}' in {store.root}. `lmexp runs --all` lists the ids.")
    return run
