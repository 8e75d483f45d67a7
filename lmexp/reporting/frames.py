"""The store as tidy pandas frames."""

from collections.abc import Sequence

import pandas as pd

from lmexp.store.folder import Store
from lmexp.store.records import METRICS, Run


def runs_frame(runs: Sequence[Run]) -> pd.DataFrame:
    frame = pd.DataFrame(map(Run.row, runs), columns=None if runs else ["id", "status", *METRICS])
    return frame.astype(dict.fromkeys(METRICS, float))


def history_frame(store: Store, runs: Sequence[Run]) -> pd.DataFrame:
    rows = [{"id": run.id} | row for run in runs for row in store.history(run)]
    frame = pd.DataFrame(rows, columns=None if rows else ["id", "step"])
    return frame.astype(dict.fromkeys(frame.columns[2:], float))
