"""The functions that `import lmexp` offers.

`store` is the store's folder. `sweep` is a sweep's name, a prefix of its id, or "latest".
"""

import os
import re
import subprocess
import sys
from typing import Any

import pandas as pd

from lmexp.analysis import frames
from lmexp.analysis.curves import EPS, Curve, curves
from lmexp.analysis.study import find_run, open_model, open_study, stored_runs
from lmexp.errors import LmexpError
from lmexp.runs import datasets
from lmexp.runs.model import Model
from lmexp.runs.store import Folder, Store


def load_runs(store: Folder = "runs", *, sweep: str | None = None) -> pd.DataFrame:
    """One row per run, with the columns of `lmexp runs --format json`; by default every run."""
    return frames.runs_frame(stored_runs(Store(store), sweep))


def load_history(store: Folder = "runs", *, sweep: str | None = None) -> pd.DataFrame:
    """One row per run and logged step; by default for every run. `id` joins it to `load_runs`."""
    opened = Store(store)
    return frames.history_frame(opened, stored_runs(opened, sweep))


def load_model(
    run: str | None = None, store: Folder = "runs", *, data: Folder | None = None
) -> Model:
    """The model of the run with this id prefix; by default the best of the latest sweep.
    `data` is where its word list is now, if that has moved."""
    return open_model(store, run, None if data is None else os.fspath(data))


def load_audit(run: str | None = None, store: Folder = "runs") -> dict[str, Any]:
    """What `lmexp data --format json` gives, baselines included, for the run's word list."""
    opened = Store(store)
    found = find_run(opened, run)
    return datasets.stored_audit(opened, found.data) or datasets.describe(
        datasets.reload(opened, found)
    )


def plateau(
    key: str, sweep: str = "latest", *, eps: float = EPS, store: Folder = "runs"
) -> list[Curve]:
    """Where returns on `key` diminish: one curve for each value of the other varied settings."""
    return curves(open_study(store, sweep), key, eps)


def run_sweep(*overrides: str, store: Folder = "runs") -> str:
    """Run `python -m lmexp.train -m` with these overrides, and return the sweep's id.
    Runs that the store has are not trained again."""
    command = [sys.executable, "-m", "lmexp.train", "-m", *overrides, f"store={os.fspath(store)}"]
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8"
    ) as process:
        assert process.stderr is not None
        for line in process.stderr:
            lines.append(line)
            if line.startswith(("Sweep", "Warning")):
                print(line, end="", flush=True)
    named = re.search(r"^Sweep (\S+): ", "".join(lines), re.MULTILINE)
    if process.returncode or not named:
        raise LmexpError("".join(lines[-10:]).strip())
    return named[1]
