"""Mirror runs to wandb, under these names. A sweep never waits on it for long; the `lmexp` command
fails with it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import closing, suppress
from dataclasses import asdict
from importlib.util import find_spec
from queue import SimpleQueue
from subprocess import PIPE
from typing import Any, Literal, NamedTuple

import psutil

from lmexp.errors import LmexpError
from lmexp.execution.events import Done, Event, Progress, Started
from lmexp.process import GC_THRESHOLD
from lmexp.settings.values import Flat
from lmexp.store import Run, Store, Tracking
from lmexp.store.formats import Json, encode
from lmexp.store.upgrades import places_from
from lmexp.terminal import say
from lmexp.wording import counted

PROJECT = "lmexp"
MODES = {"dryrun": "offline", "run": "online", "shared": "online"}  # wandb's other names for them
_RENAMED = {"train_nll": "train/nll", "val_nll": "val/nll", "batch_loss": "train/batch_loss"}
_RENAMED |= {column: f"finder/{column}" for column in ("loss", "loss_low", "loss_high")}
DIAGNOSTICS = ("saturated", "dead", "grad_norm", "update_ratio")
SERIES = "series"  # a config key that is the same for a configuration's seeds


def series(tracking: Tracking) -> str:
    return re.sub(r" seed=\d+", "", f"{tracking.group} {tracking.name}")


def metric(column: str) -> str:
    """A history column's name in wandb: `dead_2` is `layer2/dead`."""
    name, _, layer = column.rpartition("_")
    if name in DIAGNOSTICS and layer.isdigit():
        return f"layer{layer}/{name}"
    return _RENAMED.get(column, re.sub("^update_ratio_", "update_ratio/", column))


def logged(row: Json) -> Json:
    return {metric(k): value for k, value in row.items() if k != "step" and value is not None}


def first(row: Json) -> Json:
    """The losses again, under names that come first: `wandb leet` orders its panels by name."""
    names = {"val_nll": "NLL/val", "train_nll": "NLL/train", "batch_loss": "NLL/batch"}
    return {name: row[column] for column, name in names.items() if row.get(column) is not None}


State = Literal["started", "delivered", "deleted"]


class Place(NamedTuple):
    host: str
    entity: str
    project: str


def states(store: Store, own: Tracking, usual: Place) -> dict[Place, State]:
    """The latest last. `own` is the run's stored tracking, and `usual` where runs go by default."""
    assumed = Place(usual.host, own.entity or usual.entity, own.project or usual.project)
    rows = places_from(store.read(f"online/{own.id}.json"), assumed)
    return {Place(*place): state for *place, state in rows}


def note(store: Store, own: Tracking, usual: Place, place: Place, state: State) -> None:
    earlier = [[*other, s] for other, s in states(store, own, usual).items() if other != place]
    store.write(f"online/{own.id}.json", encode({"places": [*earlier, [*place, state]]}))


STARTUP_SECONDS = 60  # for the client's imports, which wait on no server
SILENCE_SECONDS = 15  # a server that finishes nothing for this long is given up on
CLOSING_SECONDS = 60  # after training, the most that a slow server is waited for
# Frequent garbage collection would take a third of the time that importing wandb takes.
CLIENT = (
    f"import gc, sys; gc.set_threshold({GC_THRESHOLD}); "
    "from lmexp.tracking.client import serve; serve(*sys.argv[1:])"
)


def resolve(mode: str) -> str:
    """`auto` stays `auto` when only wandb's settings files and the credentials can decide it."""
    if mode != "auto":
        return mode
    if os.environ.get("WANDB_DISABLED", "").lower() in ("true", "1"):
        return "disabled"
    named = os.environ.get("WANDB_MODE", "").lower() or "auto"
    return MODES.get(named, named)


def agents_sweep() -> str | None:
    """The id of the W&B sweep whose agent started this process."""
    return os.environ.get("WANDB_SWEEP_ID") or None


class Mirror:
    """Orders are queued for client.py, which starts with the first of them."""

    def __init__(self, store: Store, mode: str, silence: float = SILENCE_SECONDS) -> None:
        self.store, self.mode, self.silence = store, resolve(mode), silence
        if self.mode not in ("auto", "online", "offline", "disabled"):
            raise LmexpError(
                f"WANDB_MODE={self.mode} is not valid. Use online, offline or disabled."
            )
        self.problem: str | None = None
        self.sent = self.closed = self.skipped = 0
        self.deleted: list[str] = []  # the runs that were deleted on the server
        self.url = ""  # of the dashboard
        self._process: subprocess.Popen[bytes] | None = None
        self._orders: SimpleQueue[bytes] = SimpleQueue()
        self._news = threading.Event()
        self._deadline = 0.0
        self._keys: dict[str, str] = {}  # each run's id in wandb

    def send(self, do: str, **order: Any) -> None:
        if self.mode == "disabled":
            return
        self.sent += do in ("close", "analysis", "dashboard")
        if self._process is None:
            self._start()
        if not self.problem:
            self._orders.put(json.dumps({"do": do} | order).encode() + b"\n")

    def analysis(self, group: str, runs: list[Run], figures: dict[str, str], summary: Flat) -> None:
        """One more run in the group, with the table of these, PNGs in hex and a verdict."""
        rows = [run.row() for run in runs]
        columns = list(dict.fromkeys(key for row in rows for key in row))
        table = {"columns": columns, "data": [list(map(row.get, columns)) for row in rows]}
        names = {"id": f"analysis-{uuid.uuid4().hex[:12]}", "name": f"analysis of {group}"}
        tracking = asdict(runs[-1].tracking) | names | {"group": group}
        self.send("analysis", tracking=tracking, table=table, figures=figures, summary=summary)

    def reused(self, run: Run, project: str | None, entity: str | None) -> None:
        """A sweep found this run in the store. The client is slow to start, so it is asked only
        when the run may belong somewhere new."""
        own = run.tracking
        moved = (entity or own.entity, project or own.project) != (own.entity, own.project)
        maybe = self.mode == "auto" and (moved or self.store.read(f"online/{own.id}.json"))
        if maybe or self.mode == "online" or agents_sweep():
            self.send("close", record=asdict(run), entity=entity, project=project)

    @property
    def _waiting(self) -> bool:
        return self.mode != "disabled" and self.closed + self.skipped < self.sent

    def update(self, event: Event) -> None:
        if self.mode == "disabled":
            return
        match event:
            case Started(jobs, tracking):
                for job in (job for job in jobs if job.id not in self._keys):
                    self._keys[job.id] = tracking[job.id].id
                    self.send("open", tracking=asdict(tracking[job.id]), settings=job.settings)
            case Progress(rows=rows):
                for run_id in filter(rows.get, rows):
                    self.send("rows", key=self._keys[run_id], rows=rows[run_id])
            case Done(run, trained, samples) if trained or agents_sweep():
                self.send("close", record=asdict(run), trained=True, samples=samples)

    def _start(self) -> None:
        home = self.store.root / "wandb"
        env = {"WANDB_DATA_DIR": str(home / "staging"), "WANDB_CACHE_DIR": str(home / "cache")}
        env |= {"WANDB_ERROR_REPORTING": "false", "OPENBLAS_NUM_THREADS": "1"} | dict(os.environ)
        self._scratch = tempfile.mkdtemp(prefix="lmexp")  # wandb tidies up only at a slow exit
        env |= {"WANDB_SILENT": "true", "TMPDIR": self._scratch}
        env.pop("WANDB_MODE", None)
        if self.mode != "auto":
            env["WANDB_MODE"] = self.mode
        env.pop("WANDB_SERVICE", None)  # an agent's service would outlive or block ours
        command = [sys.executable, "-c", CLIENT, str(self.store.root), self.mode]
        self._deadline = time.monotonic() + STARTUP_SECONDS
        pipes: Any = {"stdin": PIPE, "stdout": PIPE, "stderr": subprocess.DEVNULL}
        self._process = process = subprocess.Popen(command, env=env, bufsize=0, **pipes)
        threading.Thread(target=self._write, args=[process.stdin], daemon=True).start()
        threading.Thread(target=self._read, args=[process.stdout], daemon=True).start()

    def _write(self, pipe: Any) -> None:
        with suppress(OSError), pipe:
            for order in iter(self._orders.get, b""):
                pipe.write(order)

    def _read(self, pipe: Any) -> None:
        with pipe:
            for answer in map(json.loads, pipe):
                self.mode, self.url = answer.get("mode", self.mode), answer.get("url", self.url)
                self.problem = self.problem or answer.get("error")
                self.deleted += [answer["deleted"]] if "deleted" in answer else []
                self.closed += "closed" in answer
                self.skipped += "skipped" in answer
                if "stop" in answer:  # wandb's Stop button is a Ctrl-C from afar
                    signal.raise_signal(signal.SIGINT)
                patience = self.silence if self.mode == "online" else STARTUP_SECONDS
                self._deadline = time.monotonic() + patience
                self._news.set()
        self.problem = self.problem or ("its client stopped" if self._waiting else None)
        self._news.set()

    def drain(self, limit: float = float("inf")) -> None:
        """Wait while wandb makes progress, and online for `limit` seconds at most."""
        if self._process is None:
            return
        began = time.monotonic()
        while self._waiting and not self.problem:
            now = time.monotonic()
            if now > max(self._deadline, began + self.silence):
                self.problem = f"the server took nothing for {self.silence:.0f} s"
            elif self.mode == "online" and now > began + limit:
                self.problem = f"the upload was not done after {limit:.0f} s"
            self._news.wait(0.2)
            self._news.clear()
        self._orders.put(b"")
        self.close(patience=0 if self.problem else 5)

    def close(self, patience: float = 0) -> None:
        """Stop the client and wandb's own processes, after this many seconds at the latest."""
        process, self._process = self._process, None
        if process is None:
            return
        with suppress(psutil.NoSuchProcess):
            client = psutil.Process(process.pid)
            family = [client, *client.children(recursive=True)]
            with suppress(subprocess.TimeoutExpired):
                process.wait(patience)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        self._orders.put(b"")
        process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def finish(self) -> str | None:
        """End a sweep's mirror, and return one line about it."""
        self.drain(CLOSING_SECONDS)
        if self.problem:
            return (
                f"Warning: wandb has {self.closed} of {counted(self.sent - self.skipped, 'run')}: "
                f"{self.problem}. The store has them all; `lmexp sync` uploads the rest."
            )
        later = " `lmexp sync` uploads them after `wandb login`." if self.mode == "offline" else ""
        logged = f"wandb: {counted(self.closed, 'run')} logged {self.mode}.{later}"
        return logged if self.closed else None


def sync(store: Store, silence: float, where: dict[str, str]) -> int:
    """Upload each run that is not yet online, and count them."""
    with store.locked("sync", wait=True), closing(Mirror(store, "online", silence)) as mirror:
        for run in filter(None, map(store.intact, store.run_ids())):
            mirror.send("close", record=asdict(run), **where)
        mirror.drain()
    if mirror.deleted:
        say(f"Deleted on the server, and so left out: {', '.join(mirror.deleted)}.")
    if mirror.problem:
        raise LmexpError(
            f"Uploaded {counted(mirror.closed, 'run')}, and then stopped: {mirror.problem}. "
            "Run `lmexp sync` again for the rest."
        )
    return mirror.closed


def dashboard(store: Store, notes: str, where: dict[str, str]) -> str:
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
        mirror.send("dashboard", tracking=asdict(run.tracking), notes=notes, **where)
        mirror.drain()
    if mirror.problem:
        raise LmexpError(f"No dashboard: {mirror.problem}. {offline}")
    return mirror.url


def analysis(store: Store, sweep: str, runs: list[Run], pngs: dict[str, str], found: Flat) -> None:
    if not runs:
        raise LmexpError(f"Sweep {sweep} has no runs to log. Run its command again.")
    with closing(Mirror(store, "auto")) as mirror:
        mirror.analysis(sweep, runs, pngs, found)
        mirror.drain()
    if mirror.problem or mirror.mode == "disabled":
        raise LmexpError(
            f"The analysis did not reach wandb: {mirror.problem or 'wandb is disabled'}. "
            "The report is written; run the command again once that is mended."
        )
    later = " After `wandb login`, the same command logs it online." * (mirror.mode == "offline")
    say(f"wandb: the analysis run is logged {mirror.mode}.{later}")
