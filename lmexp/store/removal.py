"""Take runs or a sweep out of the store, and leave what other sweeps use."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lmexp.store.folder import Store
from lmexp.store.records import Sweep
from lmexp.terminal import LmexpError


def paths(store: Store, run_id: str) -> list[Path]:
    """All that the store has of a run, but for wandb's ledger."""
    patterns = f"results/{run_id}*", f"work/{run_id}.checkpoint", f"wandb/*run-*-{run_id}-*"
    return [path for pattern in patterns for path in store.root.glob(pattern)]


def size(store: Store, run_ids: list[str]) -> int:
    """The bytes of their results."""
    return sum(f.stat().st_size for i in run_ids for f in store.folder(i).glob("*"))


def _of_champions(store: Store) -> set[str]:
    crowned = [c for series in store.all_series() for c in series.challenges if c.crowned]
    return {run_id for challenge in crowned for run_id in (challenge.run, *challenge.scored)}


@dataclass
class Removal:
    store: Store
    sweep: Sweep | None  # it goes too
    runs: list[str]
    kept: list[str]  # another sweep uses them, or they are a champion's

    @classmethod
    def plan(cls, store: Store, run_ids: list[str], sweep: Sweep | None = None) -> "Removal":
        users: dict[str, set[str]] = {run_id: set() for run_id in run_ids}
        for other in store.sweeps():
            for run_id in users.keys() & other.runs.keys():
                users[run_id].add(other.id)
        kept = [i for i, ids in users.items() if (ids - {sweep.id} if sweep else len(ids) > 1)]
        kept += [run_id for run_id in _of_champions(store) & users.keys() if run_id not in kept]
        return cls(store, sweep, [run_id for run_id in users if run_id not in kept], kept)

    def heirs(self) -> list[str]:
        staying = (self.store.intact(i) for i in self.store.run_ids() if i not in self.runs)
        return [run.id for run in staying if run and run.settings["init_from"] in self.runs]

    def carry_out(self) -> list[str]:
        """Returns the runs that went: a sweep may have taken up some since the plan was made."""
        store = self.store
        going = self.plan(store, self.runs, self.sweep).runs
        owners = [s for s in store.sweeps() if s.runs.keys() & going or s == self.sweep]
        with ExitStack() as locks, store.writing():
            for sweep in owners:
                if not locks.enter_context(store.locked(f"sweep-{sweep.id}")):
                    raise LmexpError(f"Sweep {sweep.id} is running. Stop it, or wait for its end.")
            going = [run_id for run_id in going if self._remove(run_id)]
            for sweep in owners:
                sweep.runs = {i: values for i, values in sweep.runs.items() if i not in going}
                sweep.stages = {
                    s: [i for i in ids if i in sweep.runs] for s, ids in sweep.stages.items()
                }
                if sweep.runs and not self.sweep:
                    store.save_sweep(sweep)
                else:
                    (store.root / f"sweeps/{sweep.id}.json").unlink()
                    (store.root / f"figures/{sweep.id}.png").unlink(missing_ok=True)
        return going

    def _remove(self, run_id: str) -> bool:
        with self.store.locked(run_id) as ours:
            for path in paths(self.store, run_id) if ours else ():
                if path.is_dir():  # first out of sight, so that no reader finds half of it
                    shutil.rmtree(path.replace(self.store.root / "work" / f"{path.name}.gone"))
                else:
                    path.unlink()
            return ours
