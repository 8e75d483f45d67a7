"""Removing runs from a store, without harm to what still needs them."""

import shutil
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from lmexp.errors import LmexpError
from lmexp.store.folder import Store
from lmexp.store.records import Sweep


def size(store: Store, run_ids: list[str]) -> int:
    """Return the bytes that these runs' results take."""
    total = 0
    for run_id in run_ids:
        files = [path for path in store.folder(run_id).rglob("*") if path.is_file()]
        total += sum(file.stat().st_size for file in files)
    return total


def unneeded(store: Store, run_ids: list[str]) -> list[str]:
    """Return those of the runs that are no champion's, and that no second sweep uses."""
    champions = _runs_of_champions(store)
    sweeps_using = Counter[str]()
    for sweep in store.sweeps():
        sweeps_using.update(sweep.runs.keys())
    distinct = dict.fromkeys(run_ids)
    return [run_id for run_id in distinct if sweeps_using[run_id] < 2 and run_id not in champions]


def _runs_of_champions(store: Store) -> set[str]:
    """Return every run that has scored a champion, and those that a champion starts from."""
    run_ids = set()
    for series in store.all_series():
        for challenge in series.challenges:
            run_ids.update(challenge.champion_scored)
            if challenge.crowned:
                run_ids |= {challenge.run, *challenge.scored, *_ancestors(store, challenge.run)}
    return run_ids


def _ancestors(store: Store, run_id: str) -> list[str]:
    ancestors = []
    run = store.intact(run_id)
    while run and run.settings.get("init_from"):
        ancestors.append(str(run.settings["init_from"]))
        run = store.intact(ancestors[-1])
    return ancestors


def heirs(store: Store, run_ids: list[str]) -> list[str]:
    """Return the other runs that started from the weights of one of these."""
    others = (store.intact(run_id) for run_id in store.run_ids() if run_id not in run_ids)
    return [run.id for run in others if run and run.settings.get("init_from") in run_ids]


def remove(store: Store, run_ids: list[str], whole: Sweep | None) -> list[str]:
    """Remove these runs, and the sweep that they are the `whole` of, if one was named.

    Return the runs that went: a sweep may have taken up some of them while the user was asked.
    """
    going = unneeded(store, run_ids)
    owners = [sweep for sweep in store.sweeps() if sweep.runs.keys() & going or sweep == whole]
    with ExitStack() as locks, store.writing():
        for sweep in owners:
            is_idle = locks.enter_context(store.locked(f"sweep-{sweep.id}"))
            if not is_idle:
                raise LmexpError(f"Sweep {sweep.id} is running. Stop it, or wait for its end.")

        removed = []
        for run_id in going:
            with store.locked(run_id) as is_idle:
                if is_idle:
                    _delete_run(store, run_id)
                    removed.append(run_id)

        for sweep in owners:
            _forget_runs(sweep, set(removed))
            if sweep.runs and not whole:
                store.save_sweep(sweep)
            else:
                _delete_sweep(store, sweep)
    return removed


def _delete_run(store: Store, run_id: str) -> None:
    """Delete all that the store has of a run, but for the ledger of its places in wandb."""
    paths: list[Path] = []
    for pattern in (f"results/{run_id}*", f"work/{run_id}.checkpoint", f"wandb/*run-*-{run_id}-*"):
        paths += store.root.glob(pattern)
    for path in paths:
        if path.is_dir():
            # It goes out of sight first, so that no reader finds half of it.
            hidden = path.replace(store.root / "work" / f"{path.name}.gone")
            shutil.rmtree(hidden)
        else:
            path.unlink()


def _forget_runs(sweep: Sweep, removed: set[str]) -> None:
    for run_id in removed:
        sweep.runs.pop(run_id, None)
    for stage, run_ids in sweep.stages.items():
        sweep.stages[stage] = [run_id for run_id in run_ids if run_id in sweep.runs]


def _delete_sweep(store: Store, sweep: Sweep) -> None:
    (store.root / f"sweeps/{sweep.id}.json").unlink()
    (store.root / f"figures/{sweep.id}.png").unlink(missing_ok=True)
