"""Which sweep or runs a name means."""

from lmexp.errors import LmexpError
from lmexp.store import Folder, Run, Store, SweepKind
from lmexp.studies.answers import answer
from lmexp.studies.differences import differences
from lmexp.studies.study import Study
from lmexp.terminal import say


def open_study(store: Folder | Store, sweep: str | None) -> Study:
    opened = store if isinstance(store, Store) else Store(store)
    return Study.of(opened, opened.sweep(sweep))


def first_list(study: Study) -> Study:
    """Scores on different words cannot be ranked, so the list that was given first decides."""
    parts = [part for part in study.by_data() if part.trained]
    if len(parts) < 2:
        return parts[0] if parts else study
    names = [study.data_name(part.best().scored_on) or "its data" for part in parts]
    others = [f"{p.best().id} for {name}" for p, name in zip(parts, names, strict=True)][1:]
    say(
        f"Sweep {study.sweep.id} has different word lists or splits, which cannot be compared. "
        f"This is for the first, {names[0]}. The others' best runs: {'; '.join(others[:8])}."
    )
    return parts[0]


def find_run(store: Store, prefix: str | None) -> Run:
    """The run with this id prefix; by default the best of the latest sweep."""
    if prefix is not None:
        return store.find(prefix)
    study = first_list(open_study(store, None))
    return (
        answer(study).run if study.sweep.kind == SweepKind.TUNE else study.best()
    )  # not a mere trial


def stored_runs(store: Store, sweep: str | None) -> list[Run]:
    """A sweep's runs, or with None every run. Those that are not there are named."""
    if sweep is None:
        return list(filter(None, map(store.intact, store.run_ids())))
    study = open_study(store, sweep)
    for line in study.troubles():
        if line.startswith("Missing"):
            say(f"{line} Run the sweep's command again to train them.")
    return study.every_run


def configuration(store: Store, name: str) -> list[Run]:
    """One run, or every seed of a sweep's recommendation."""
    for found in (c for series in store.all_series() for c in series.challenges if c.scored):
        if name.startswith("champion") and found.run == store.resolve(name):
            return [store.find(run_id) for run_id in found.scored]
    named = name == "latest" or any(sweep.name == name for sweep in store.sweeps())
    if not named and any(run_id.startswith(name) for run_id in store.run_ids()):
        run = store.find(name)
        if not run.trained:
            raise LmexpError(f"Run {run.id} has no trained model. Pick another from `lmexp runs`.")
        return [run]
    if not named and not any(sweep.id.startswith(name) for sweep in store.sweeps()):
        raise LmexpError(
            f"No run or sweep '{name}' in {store.root}. `lmexp runs --all` and `lmexp sweeps` "
            "list them."
        )
    chosen = answer(first_list(open_study(store, name)))
    runs = chosen.runs
    if chosen.run not in runs:  # not the folds, which no other sweep is likely to share
        grid = chosen.study.at("grid").trained
        runs = [run for run in grid if not differences(run, chosen.run, "seed")]
    spent = chosen.ranking.choice.tuning_seeds
    fresh = [run for run in runs if run.settings["seed"] not in spent]
    return fresh if len(fresh) > 1 else runs or [chosen.run]
