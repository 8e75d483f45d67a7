"""What the `lmexp` command sends to wandb. Unlike a sweep's mirror, these fail when it does."""

import shlex
import tempfile
from contextlib import closing
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from lmexp.errors import LmexpError
from lmexp.settings.fields import Flat
from lmexp.store.folder import Store
from lmexp.store.records import Run, Sweep
from lmexp.terminal import counted, say
from lmexp.tracking.mirror import Mirror


def sync(store: Store, silence: float, project: str | None, entity: str | None) -> int:
    """Upload each run that is not yet online, and count them."""
    with store.locked("sync", wait=True), closing(Mirror(store, "online", silence)) as mirror:
        for run in filter(None, map(store.intact, store.run_ids())):
            mirror.log(run, project, entity)
        mirror.drain()
    if mirror.deleted:
        say(f"Deleted on the server, and so left out: {', '.join(mirror.deleted)}.")
    if mirror.problem:
        raise LmexpError(
            f"Uploaded {counted(mirror.closed, 'run')}, and then stopped: {mirror.problem}. "
            "Run `lmexp sync` again for the rest."
        )
    return mirror.closed


def dashboard(store: Store, project: str | None, entity: str | None, notes: str) -> str:
    """Create or update the workspace, and return its address."""
    folder = shlex.quote(str(store.root / "wandb"))
    offline = f"With no account, see the offline runs with: wandb leet {folder}"
    if not (run := next(filter(None, map(store.intact, store.sweep().runs)), None)):
        raise LmexpError("The latest sweep has no runs to show yet. Run its command again.")
    if not find_spec("wandb_workspaces"):
        raise LmexpError(
            f"Dashboards need `wandb login` and an extra: pip install '.[dashboard]'. {offline}"
        )
    with closing(Mirror(store, "online")) as mirror:
        own = asdict(run.tracking)
        mirror.send("dashboard", tracking=own, entity=entity, project=project, notes=notes)
        mirror.drain()
    if mirror.problem:
        raise LmexpError(f"No dashboard: {mirror.problem}. {offline}")
    return mirror.url


def analysis(
    store: Store, sweep: Sweep, runs: list[Run], figures: dict[str, bytes], summary: Flat
) -> None:
    """Log a sweep's table, PNG figures and verdicts as one run."""
    if not runs:
        raise LmexpError(f"Sweep {sweep.id} has no runs to log. Run its command again.")
    with tempfile.TemporaryDirectory() as folder, closing(Mirror(store, "auto")) as mirror:
        paths = {name: f"{folder}/{name}.png" for name in figures}
        for name, path in paths.items():
            Path(path).write_bytes(figures[name])
        mirror.analysis(sweep.id, runs, paths, summary)
        mirror.drain()
    if mirror.problem or mirror.mode == "disabled":
        raise LmexpError(
            f"The analysis did not reach wandb: {mirror.problem or 'wandb is disabled'}. "
            "The report is written; run the command again once that is mended."
        )
    later = " After `wandb login`, the same command logs it online." * (mirror.mode == "offline")
    say(f"wandb: the analysis run is logged {mirror.mode}.{later}")
