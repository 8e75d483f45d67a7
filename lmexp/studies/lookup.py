"""Which sweep or runs a user's name means."""

from lmexp.errors import LmexpError
from lmexp.store import Folder, Run, Store, SweepKind
from lmexp.studies.answers import answer
from lmexp.studies.differences import differences
from lmexp.studies.study import Study
from lmexp.terminal import say

MOST_LISTS_NAMED = 8
FEWEST_PAIRS = 3


def open_study(store: Folder | Store, sweep: str | None) -> Study:
    """Open the sweep with this name or id, or the latest one."""
    if not isinstance(store, Store):
        store = Store(store)
    return Study.of(store, store.sweep(sweep))


def first_list(study: Study) -> Study:
    """Keep only the word list that was given first, since other lists' scores do not compare."""
    parts = [part for part in study.by_data() if part.trained]
    if not parts:
        return study
    first, *others = parts
    if others:
        best_runs = [f"{part.best().id} for {_list_name(study, part)}" for part in others]
        say(
            f"Sweep {study.sweep.id} has different word lists or splits, which cannot be compared. "
            f"This is for the first, {_list_name(study, first)}. "
            f"The others' best runs: {'; '.join(best_runs[:MOST_LISTS_NAMED])}."
        )
    return first


def _list_name(study: Study, part: Study) -> str:
    return study.data_name(part.best().scored_on) or "its data"


def find_run(store: Store, prefix: str | None) -> Run:
    """Return the run with this id prefix, or by default the best of the latest sweep."""
    if prefix is not None:
        return store.find(prefix)
    study = first_list(open_study(store, None))
    if study.sweep.kind == SweepKind.TUNE:
        return answer(study).run  # a tuning's best is a finalist, and not a mere trial
    return study.best()


def stored_runs(store: Store, sweep: str | None) -> list[Run]:
    """Return a sweep's runs, and name those that are missing. With None, return every run."""
    if sweep is None:
        runs = [store.intact(run_id) for run_id in store.run_ids()]
        return [run for run in runs if run]
    study = open_study(store, sweep)
    missing = [entry for entry in study.entries if entry.status == "missing"]
    if missing:
        (line,) = study.troubles(missing)
        say(f"{line} Run the sweep's command again to train them.")
    return study.every_run


def sides(store: Store, a: str, b: str) -> tuple[list[Run], list[Run]]:
    """Return the runs of both sides of a comparison. Two champions are paired, seed by seed."""
    runs_a = configuration(store, a)
    runs_b = configuration(store, b)
    shared = {run.settings["seed"] for run in runs_a} & {run.settings["seed"] for run in runs_b}
    # An older lmexp crowned each champion on seeds of its own.
    if store.crowning(a) and store.crowning(b) and len(shared) >= FEWEST_PAIRS:
        runs_a = [run for run in runs_a if run.settings["seed"] in shared]
        runs_b = [run for run in runs_b if run.settings["seed"] in shared]
    return runs_a, runs_b


def configuration(store: Store, name: str) -> list[Run]:
    """Return the runs that stand for a name in a comparison.

    Those are one run, the seeds that scored a champion, or the seeds of a sweep's recommendation.
    """
    if champion_runs := _champion_runs(store, name):
        return champion_runs
    sweeps = store.sweeps()
    # A sweep's name goes before a run's id, and a run's id before a sweep's.
    if name == "latest" or any(sweep.name == name for sweep in sweeps):
        return _recommended_runs(store, name)
    if any(run_id.startswith(name) for run_id in store.run_ids()):
        run = store.find(name)
        if not run.trained:
            raise LmexpError(f"Run {run.id} has no trained model. Pick another from `lmexp runs`.")
        return [run]
    if any(sweep.id.startswith(name) for sweep in sweeps):
        return _recommended_runs(store, name)
    raise LmexpError(
        f"No run or sweep '{name}' in {store.root}. `lmexp runs --all` and `lmexp sweeps` "
        "list them."
    )


def _champion_runs(store: Store, name: str) -> list[Run]:
    """Return the runs that scored a champion, if the name is that of one."""
    crowning = store.crowning(name)
    return [store.find(run_id) for run_id in crowning.scored] if crowning else []


def _recommended_runs(store: Store, sweep: str) -> list[Run]:
    """Return the seeds of a sweep's recommendation, if possible those that chose no rate."""
    recommended = answer(first_list(open_study(store, sweep)))
    runs = recommended.runs
    if recommended.run not in runs:  # they are folds, which no other sweep is likely to share
        on_grid = recommended.study.at("grid").trained
        runs = [run for run in on_grid if not differences(run, recommended.run, "seed")]
    tuning_seeds = recommended.ranking.choice.tuning_seeds
    fresh = [run for run in runs if run.settings["seed"] not in tuning_seeds]
    if len(fresh) > 1:
        return fresh
    return runs or [recommended.run]
