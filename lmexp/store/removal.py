"""Removing runs from a store, without harm to what still needs them."""

import shutil
from collections import Counter
from contextlib import ExitStack

from lmexp.errors import LmexpError
from lmexp.store.folder import Store
from lmexp.store.records import Sweep


def size(store: Store, run_ids: list[str]) -> int:
    """The bytes of their results."""
    return sum(f.stat().st_size for i in run_ids for f in store.folder(i).glob("*"))


def unneeded(store: Store, run_ids: list[str]) -> list[str]:
    """Those that are no champion's, and that no second sweep uses."""
    crowned = [c for series in store.all_series() for c in series.challenges if c.crowned]
    champions = {run_id for challenge in crowned for run_id in (challenge.run, *challenge.scored)}
    users = Counter(run_id for other in store.sweeps() for run_id in other.runs)
    return [i for i in dict.fromkeys(run_ids) if users[i] < 2 and i not in champions]


def heirs(store: Store, run_ids: list[str]) -> list[str]:
    staying = (store.intact(i) for i in store.run_ids() if i not in run_ids)
    return [run.id for run in staying if run and run.settings["init_from"] in run_ids]


def remove(store: Store, run_ids: list[str], whole: Sweep | None) -> list[str]:
    """Returns the runs that went: a sweep may have taken up some while the user was asked."""
    going = unneeded(store, run_ids)
    owners = [sweep for sweep in store.sweeps() if sweep.runs.keys() & going or sweep == whole]
    with ExitStack() as locks, store.writing():
        for sweep in owners:
            if not locks.enter_context(store.locked(f"sweep-{sweep.id}")):
                raise LmexpError(f"Sweep {sweep.id} is running. Stop it, or wait for its end.")
        going = [run_id for run_id in going if _remove(store, run_id)]
        for sweep in owners:
            sweep.runs = {i: values for i, values in sweep.runs.items() if i not in going}
            sweep.stages = {s: [i for i in v if i in sweep.runs] for s, v in sweep.stages.items()}
            if sweep.runs and not whole:
                store.save_sweep(sweep)
            else:
                (store.root / f"sweeps/{sweep.id}.json").unlink()
                (store.root / f"figures/{sweep.id}.png").unlink(missing_ok=True)
    return going


def _remove(store: Store, run_id: str) -> bool:
    """All that the store has of a run, but for wandb's ledger."""
    patterns = f"results/{run_id}*", f"work/{run_id}.checkpoint", f"wandb/*run-*-{run_id}-*"
    with store.locked(run_id) as ours:
        for path in [path for pattern in patterns if ours for path in store.root.glob(pattern)]:
            if path.is_dir():  # first out of sight, so that no reader finds half of it
                shutil.rmtree(path.replace(store.root / "work" / f"{path.name}.gone"))
            else:
                path.unlink()
        return ours
