"""lmexp's end of the wandb client: starting its process, sending it orders, and waiting for it."""

import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

import psutil

from lmexp.process import GC_THRESHOLD
from lmexp.store import Store
from lmexp.tracking import messages
from lmexp.tracking.messages import Delivery, Order, Reply, read_messages
from lmexp.tracking.modes import Mode

STARTUP_SECONDS = 60  # for the client's imports, which wait on no server
SILENCE_SECONDS = 15  # A server that finishes nothing for this long is given up on.
EXIT_SECONDS = 5

# Frequent garbage collection would take a third of the time that importing wandb takes.
_CLIENT_PROGRAM = (
    f"import gc, sys; gc.set_threshold({GC_THRESHOLD}); "
    "from lmexp.tracking.client import serve; serve(*sys.argv[1:])"
)

# An agent sets these for the one run that it waits for, and wandb applies them to every run of a
# process. With a sweep or a launch it ignores the id, project and entity that `init` is given, and
# the sweep's parameters overwrite the config.
_ONE_RUNS_VARIABLES = (
    "WANDB_RUN_ID",
    "WANDB_SWEEP_ID",
    "WANDB_SWEEP_PARAM_PATH",
    "WANDB_LAUNCH",
    "WANDB_RESUME",
    "WANDB_RESUME_FROM",
    "WANDB_FORK_FROM",
)


class Connection:
    """It sends orders to the client, which starts with the first. Sending never blocks."""

    def __init__(
        self, store: Store, mode: Mode, silence: float = SILENCE_SECONDS, as_trial: bool = False
    ) -> None:
        """With `as_trial`, the one run that is sent becomes the run that an agent waits for."""
        self.store = store
        self.mode = mode  # The client replaces `auto` with what it finds.
        self.silence = silence
        self.as_trial = as_trial

        self.problem: str | None = None
        self.n_sent = 0
        self.n_delivered = 0
        self.n_skipped = 0
        self.deleted: list[str] = []  # the runs that were deleted on the server
        self.url = ""  # of the dashboard

        self._process: subprocess.Popen[bytes] | None = None
        self._temp_folder = ""
        self._orders: SimpleQueue[bytes | None] = SimpleQueue()  # None ends them
        self._replied = threading.Event()
        self._deadline = 0.0  # for the next reply

    def send(self, order: Order) -> None:
        if self.mode is Mode.DISABLED:
            return
        if isinstance(order, Delivery):
            self.n_sent += 1
        if self._process is None:
            self._start()
        if not self.problem:
            self._orders.put(pickle.dumps(order))

    def drain(self, limit: float = math.inf) -> None:
        """Wait while wandb makes progress, but online for `limit` seconds at most. Then close."""
        if self._process is None:
            return
        began = time.monotonic()
        while self._awaits_replies and not self.problem:
            now = time.monotonic()
            if now > max(self._deadline, began + self.silence):
                self.problem = f"the server took nothing for {self.silence:.0f} s"
            elif self.mode is Mode.ONLINE and now > began + limit:
                self.problem = f"the upload was not done after {limit:.0f} s"
            self._replied.wait(0.2)
            self._replied.clear()
        self._orders.put(None)
        self.close(patience=0 if self.problem else EXIT_SECONDS)

    def close(self, patience: float = 0) -> None:
        """Stop the client and wandb's own processes, after this many seconds at the latest."""
        process = self._process
        if process is None:
            return
        self._process = None
        with suppress(psutil.NoSuchProcess):
            client = psutil.Process(process.pid)
            descendants = client.children(recursive=True)  # Once it ends, they cannot be found.
            with suppress(subprocess.TimeoutExpired):
                process.wait(patience)
            for survivor in [client, *descendants]:
                with suppress(psutil.NoSuchProcess):
                    survivor.kill()
        self._orders.put(None)
        process.wait()
        shutil.rmtree(self._temp_folder, ignore_errors=True)

    @property
    def _awaits_replies(self) -> bool:
        return self.mode is not Mode.DISABLED and self.n_delivered + self.n_skipped < self.n_sent

    def _start(self) -> None:
        # wandb removes its temporary files only at a slow exit, which the client skips.
        self._temp_folder = tempfile.mkdtemp(prefix="lmexp")
        self._deadline = time.monotonic() + STARTUP_SECONDS
        self._process = subprocess.Popen(
            [sys.executable, "-c", _CLIENT_PROGRAM, str(self.store.root), self.mode],
            env=self._environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        threading.Thread(target=self._write, args=[self._process.stdin], daemon=True).start()
        threading.Thread(target=self._read, args=[self._process.stdout], daemon=True).start()

    def _environment(self) -> dict[str, str]:
        wandb_folder = self.store.root / "wandb"
        environment = {
            "WANDB_DATA_DIR": str(wandb_folder / "staging"),
            "WANDB_CACHE_DIR": str(wandb_folder / "cache"),
            "WANDB_ERROR_REPORTING": "false",
            "OPENBLAS_NUM_THREADS": "1",
        }
        environment.update(os.environ)  # The user's own values win over those.
        environment["WANDB_SILENT"] = "true"
        environment["TMPDIR"] = self._temp_folder
        environment.pop("WANDB_SERVICE", None)  # An agent's service would outlive or block ours.
        if self.mode is Mode.AUTO:
            environment.pop("WANDB_MODE", None)
        else:
            environment["WANDB_MODE"] = self.mode
        if not self.as_trial:
            for name in _ONE_RUNS_VARIABLES:
                environment.pop(name, None)
        return environment

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # If the client has died, `_read` reports that.
            while order := self._orders.get():
                pipe.write(order)
                pipe.flush()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for reply in read_messages(pipe):
                self._note(reply)
                patience = self.silence if self.mode is Mode.ONLINE else STARTUP_SECONDS
                self._deadline = time.monotonic() + patience
                self._replied.set()
        if self._awaits_replies and not self.problem:
            self.problem = "its client stopped"
        self._replied.set()

    def _note(self, reply: Reply) -> None:
        match reply:
            case messages.Connected(mode):
                self.mode = mode
            case messages.Delivered(url):
                self.url = url
                self.n_delivered += 1
            case messages.DeletedOnServer(run_id):
                self.deleted.append(run_id)
                self.n_skipped += 1
            case messages.Skipped():
                self.n_skipped += 1
            case messages.Failed(reason) if not self.problem:
                self.problem = reason
            case messages.StopPressed():  # wandb's Stop button is a Ctrl-C from afar.
                signal.raise_signal(signal.SIGINT)
