"""Turn what a user's command gave into its record and its files."""

import math
import platform
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from lmexp.commands import secrets
from lmexp.commands.selection import MB
from lmexp.execution.script_attempt import Attempt
from lmexp.execution.script_jobs import ScriptJob
from lmexp.store import HISTORY, Run, Store, Tracking
from lmexp.store.formats import encode
from lmexp.store.records import SHORT_HASH, Metrics, Provenance, Row

LOG = "log.txt"
WRITTEN = "files"  # the folder, in a run's own, for what the script has written
MOST_WRITTEN_BYTES = 5 * MB  # for one run, the smallest files first
MOST_WRITTEN_FILES = 200
MOST_ROWS = 1000


def record(job: ScriptJob, tracking: Tracking, attempt: Attempt) -> Run:
    metrics = Metrics(note=attempt.note)
    if attempt.status == "finished":
        last = attempt.curve[-1]
        metrics = Metrics(score=last.value, rounding=last.rounding, printed=attempt.printed)
    snapshot = job.selection.snapshot
    return Run(
        id=job.id,
        status=attempt.status,
        settings=job.settings,
        engine="command",
        device="",
        data=snapshot.data_id[:SHORT_HASH],
        scored_on=job.scored_on,
        script=job.script,
        snapshot=snapshot.id,
        seconds=attempt.seconds,
        metrics=metrics,
        tracking=tracking,
        error=attempt.error,
        date=datetime.now().astimezone().isoformat(timespec="seconds"),
        provenance=Provenance(
            versions={"lmexp": version("lmexp")},
            python=platform.python_version(),
            machine=platform.machine(),
            commit=None,
            source=snapshot.code_id[:SHORT_HASH],
        ),
    )


def history(attempt: Attempt) -> list[Row]:
    """A script's own steps are unknown, so a step here is a value's place among the values."""
    rows: list[Row] = []
    for step, reading in enumerate(attempt.curve, 1):
        if math.isfinite(reading.value):
            rows.append({"step": step, "score": reading.value})
    stride = math.ceil(len(rows) / MOST_ROWS) or 1
    return rows[::-stride][::-1]  # which keeps the last


def publish(
    store: Store, run: Run, attempt: Attempt, written: Mapping[str, Path], known: secrets.Secrets
) -> None:
    """Keep the log, and as much as fits of what the script wrote. The log names the rest."""
    kept = _files_to_keep(written, known)
    log = attempt.log
    dropped = sorted(written.keys() - kept.keys())[:MOST_WRITTEN_FILES]
    if dropped:
        log += f"\nlmexp did not keep: {', '.join(dropped)}\n".encode(errors="backslashreplace")
    files = {HISTORY: encode({"rows": history(attempt)}), LOG: log}
    store.publish(run, files, {f"{WRITTEN}/{name}": content for name, content in kept.items()})


def _files_to_keep(written: Mapping[str, Path], known: secrets.Secrets) -> dict[str, bytes]:
    kept = {}
    room = MOST_WRITTEN_BYTES
    smallest_first = sorted(written, key=lambda name: written[name].stat().st_size)
    for name in smallest_first[:MOST_WRITTEN_FILES]:
        if written[name].stat().st_size > room or secrets.is_secret(name):
            continue
        with suppress(OSError):
            content = written[name].read_bytes()
            if known.hidden_in(content) == content:
                kept[name] = content
                room -= len(content)
    return kept
