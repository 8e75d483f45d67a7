"""`lmexp sync`, `dashboard` and `report --wandb`. Unlike a sweep, they fail if wandb does."""

import shlex
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec

from lmexp.errors import LmexpError
from lmexp.settings.values import Flat
from lmexp.store import Run, Store
from lmexp.terminal import say
from lmexp.tracking import analyses, modes
from lmexp.tracking.connection import Connection
from lmexp.tracking.ledger import Destination
from lmexp.tracking.messages import CompleteRun, LogAnalysis, SaveDashboard
from lmexp.tracking.modes import Mode
from lmexp.wording import counted


def sync(store: Store, silence: float, destination: Destination) -> int:
    """Upload each run and each challenge's outcome that is not yet online, and count them."""
    connection = Connection(store, Mode.ONLINE, silence)
    with store.locked("sync", wait=True), closing(connection):
        for run_id in store.run_ids():
            if run := store.intact(run_id):
                connection.send(CompleteRun(run, destination))
        for verdict in _verdicts(store, destination):
            connection.send(verdict)
        connection.drain()
    if connection.deleted:
        say(f"Deleted on the server, and so left out: {', '.join(connection.deleted)}.")
    if connection.problem:
        raise LmexpError(
            f"Uploaded {counted(connection.n_delivered, 'run')}, and then stopped: "
            f"{connection.problem}. Run `lmexp sync` again for the rest."
        )
    return connection.n_delivered


def _verdicts(store: Store, destination: Destination) -> Iterator[LogAnalysis]:
    try:
        every_series = store.all_series()
    except LmexpError as error:  # A damaged series must not hold back the runs.
        say(f"Warning: the outcomes of challenges are left out. {error}")
        return
    sweeps = {sweep.id: sweep for sweep in store.sweeps()}
    for series in every_series:
        for challenge in series.challenges:
            sweep = sweeps.get(challenge.sweep)
            if order := analyses.of_challenge(store, series.name, sweep, challenge, destination):
                yield order


def save_dashboard(store: Store, notes: str, destination: Destination) -> str:
    """Create or update the workspace, and return its address."""
    folder = shlex.quote(str(store.root / "wandb"))
    offline_advice = f"With no account, see the offline runs with: wandb leet {folder}"
    stored_runs = (store.intact(run_id) for run_id in store.sweep().runs)
    first_run = next((run for run in stored_runs if run), None)
    if not first_run:
        raise LmexpError("The latest sweep has no runs to show yet. Run its command again.")
    if not find_spec("wandb_workspaces"):
        raise LmexpError(
            "Dashboards need `wandb login` and an extra: pip install '.[dashboard]'. "
            f"{offline_advice}"
        )
    with closing(Connection(store, Mode.ONLINE)) as connection:
        connection.send(SaveDashboard(first_run.tracking, notes, destination))
        connection.drain()
    if connection.problem:
        raise LmexpError(f"No dashboard: {connection.problem}. {offline_advice}")
    return connection.url


def log_report(
    store: Store, sweep_id: str, runs: list[Run], pngs: dict[str, bytes], summary: Flat
) -> None:
    """Log a sweep's table, figures and verdicts as one analysis run."""
    if not runs:
        raise LmexpError(f"Sweep {sweep_id} has no runs to log. Run its command again.")
    tracking = analyses.analysis_tracking(sweep_id, runs)
    log_now(store, LogAnalysis(tracking, [run.row() for run in runs], summary, pngs=pngs))


def log_now(store: Store, analysis: LogAnalysis) -> None:
    """Log an analysis run and wait for it. wandb keeps its own files in the store's folder."""
    with closing(Connection(store, modes.resolve(Mode.AUTO))) as connection:
        connection.send(analysis)
        connection.drain()
    if connection.problem or connection.mode is Mode.DISABLED:
        raise LmexpError(
            f"The analysis did not reach wandb: {connection.problem or 'wandb is disabled'}. "
            "The report is written; run the command again once that is mended."
        )
    line = f"wandb: the analysis run is logged {connection.mode}."
    if connection.mode is Mode.OFFLINE:
        line += " After `wandb login`, the same command logs it online."
    say(line)
