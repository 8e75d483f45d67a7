"""Read the runs in a folder that wandb wrote, offline or synced, with `wandb leet`."""

import json
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lmexp.errors import LmexpError
from lmexp.package import digest, user_cache
from lmexp.store.disk import replace_file
from lmexp.terminal import say
from lmexp.tracking.logged import CURVE_POINTS, History, LoggedRun
from lmexp.wording import counted

READERS = 4  # processes at once
PROGRESS_EVERY = 25  # runs
# A log with no end is "running" at first and "crashed" later, though its bytes stay the same.
LASTING_STATES = ("finished", "failed", "crashed")
KEPT = ("run_id", "name", "entity", "project", "state", "start_time", "config", "summary")

Segment = dict[str, Any]  # what one log says; a run has one for each time that it was resumed


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def runs(self) -> list[LoggedRun]:
        """Return the runs. One that was resumed has its latest config, summary and state."""
        runs = []
        for logs in self._logs_by_run.values():
            run = _run_of(self._segments[logs[0]], logs[0])
            for log in logs[1:]:
                resumed = _run_of(self._segments[log], log)
                config = run.config | resumed.config
                summary = run.summary | resumed.summary
                run = replace(resumed, config=config, summary=summary)
            runs.append(run)
        return runs

    def histories(self, runs: list[LoggedRun], metric: str) -> list[History]:
        def history_of(run: LoggedRun) -> History:
            points: dict[float, float] = {}
            for log in self._logs_by_run[run.project, run.id]:
                points |= points_in(log, metric)
            steps = sorted(points)
            return History(steps, [points[step] for step in steps])

        with ThreadPoolExecutor(READERS) as readers:
            return list(readers.map(history_of, runs))

    @cached_property
    def _logs_by_run(self) -> dict[tuple[str, str], list[Path]]:
        """Each run's logs, the earliest first, by its project and id."""
        logs = defaultdict(list)
        for log in sorted(self._segments, key=lambda log: self._segments[log]["start_time"] or ""):
            run = _run_of(self._segments[log], log)
            logs[run.project, run.id].append(log)
        return logs

    @cached_property
    def _segments(self) -> dict[Path, Segment]:
        # The stamps come first, so that a log which grows while it is read is read again next time.
        stamps = {log: _stamp(log) for log in logs_under(self.path.expanduser().resolve())}
        if not stamps:
            raise LmexpError(
                f"{self.path} is a folder with no runs of wandb in it, which are the files "
                "run-*.wandb. Give --table the folder named wandb, or a CSV file."
            )
        remembered = self._read_cache()
        unread = [log for log, stamp in stamps.items() if stamp not in remembered]
        for log, segment in zip(unread, _inspect_all(unread), strict=True):
            remembered[stamps[log]] = segment
        segments = {log: remembered[stamp] for log, stamp in stamps.items()}
        if unread:
            self._write_cache({stamps[log]: segment for log, segment in segments.items()})
        return segments

    @property
    def _cache_file(self) -> Path:
        """The cache is the user's own, since wandb's folder may be shared, read-only or synced."""
        about = f"{self.path.expanduser().resolve()} {_stamp(_core())} {KEPT}"
        return user_cache() / "wandb-folders" / f"{digest(about)}.json"

    def _read_cache(self) -> dict[str, Segment]:
        try:
            return json.loads(self._cache_file.read_bytes())
        except (OSError, ValueError):
            return {}

    def _write_cache(self, by_stamp: dict[str, Segment]) -> None:
        lasting = {
            stamp: segment
            for stamp, segment in by_stamp.items()
            if segment["state"] in LASTING_STATES
        }
        with suppress(OSError):  # without a cache, the next answer is only slower
            replace_file(self._cache_file, json.dumps(lasting).encode())


def logs_under(root: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        logs = [name for name in files if name.startswith("run-") and name.endswith(".wandb")]
        subfolders.sort()
        if logs:
            subfolders.clear()  # a run's own files may be many, and hold no other run
        for name in sorted(logs):
            yield Path(folder, name)


def _stamp(path: Path) -> str:
    """Return a text that changes whenever the file does. No program can set `st_ctime` back."""
    try:
        status = path.stat()
    except OSError as error:
        raise LmexpError(f"Cannot read {path}: {error.strerror}.") from error
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _run_of(segment: Segment, log: Path) -> LoggedRun:
    return LoggedRun(
        id=segment["run_id"] or log.stem.removeprefix("run-"),  # a log is empty at first
        name=segment["name"],
        entity=segment["entity"],
        project=segment["project"],
        state=segment["state"],
        config=segment["config"] or {},
        summary=segment["summary"] or {},
    )


def _inspect_all(logs: list[Path]) -> Iterator[Segment]:
    with ThreadPoolExecutor(READERS) as readers:
        for done, segment in enumerate(readers.map(_inspect, logs), 1):
            if done % PROGRESS_EVERY == 0:
                say(f"Read {done:,} of {counted(len(logs), 'run')} with wandb")
            yield segment


def summary_in(log: Path) -> dict[str, Any]:
    return _inspect(log)["summary"] or {}


def _inspect(log: Path) -> Segment:
    answer = _leet(log, "inspect", "--summary", "--json")
    return {field: answer[field] for field in KEPT}


def points_in(log: Path, metric: str) -> dict[float, float]:
    """Return the metric by step. wandb gives its mean in each of some bins of equal width."""
    answer = _leet(log, "history", f"--keys={metric}", "--x-axis=_step", f"--bins={CURVE_POINTS}")
    points = {}
    for series in answer["series"]:
        if series["key"] != metric:  # wandb reads the name as a pattern
            continue
        for part in series["bins"]:
            if part["avg"] is not None:
                points[(part["x0"] + part["x1"]) / 2] = part["avg"]
    return points


@cache
def _core() -> Path:
    """Find the program that `wandb leet` starts, since importing wandb takes a second each time."""
    package = find_spec("wandb")
    assert package and package.origin
    return Path(package.origin).parent / "bin" / "wandb-core"


def _leet(log: Path, command: str, *flags: str) -> Any:
    words = [_core(), "leet", command, "--no-observability", *flags, "--run-file", log, log.parent]
    done = subprocess.run(list(map(str, words)), capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().removeprefix("Error: ")
        raise LmexpError(f"wandb cannot read {log}: {reason}. Move that run out of the folder.")
    return json.loads(done.stdout)
