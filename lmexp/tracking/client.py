"""The process that talks to wandb: it reads orders on stdin and answers on stdout.

It is a process of its own so that nothing wandb does, or waits for, can hold up training.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import wandb
from wandb.sdk.lib import wbauth

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.settings.fields import Flat, nest
from lmexp.store.folder import WEIGHTS, Store
from lmexp.store.formats import FORMAT, Json, run_from
from lmexp.store.records import Run
from lmexp.tracking import ledger
from lmexp.tracking.names import SERIES, logged, series
from lmexp.training.results import Row

MAX_LIVE = 32  # more runs than this at once are logged when they end
MAX_EMBEDDED = 2000
ORPHAN_SECONDS = 10


def credentials() -> str | None:
    """The user's API key or "", or None when there are no credentials. It never prompts."""
    host = wandb.setup().settings.base_url
    auth = wbauth.authenticate_session(host=host, source="lmexp", prompt=False, verify=False)
    return None if auth is None else getattr(auth, "api_key", "")


class Client:
    def __init__(self, store: Store, mode: str, answer: Callable[..., None]) -> None:
        self.store, self.mode, self.answer = store, mode, answer
        self.live: dict[str, tuple[Any, int]] = {}  # each open run, and its last step
        self.finishing = ThreadPoolExecutor(8)
        self.room = threading.Semaphore(8)

    def _init(self, tracking: Json, config: Json, job_type: str) -> Any:
        online = self.mode == "online"
        run = wandb.init(
            **{key: tracking[key] for key in ("id", "name", "group", "project", "entity")},
            config=config,
            job_type=job_type,
            dir=self.store.root,
            reinit="create_new",
            resume="allow" if online and ledger.started(self.store, tracking["id"]) else None,
            settings=wandb.Settings(
                mode="online" if online else "offline",
                console="off",
                disable_git=True,
                x_disable_stats=True,
                x_disable_meta=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
                finish_timeout_raises=True,
            ),
        )
        if online:
            ledger.note(self.store, tracking["id"], delivered=False)
        return run

    def open(self, tracking: Json, settings: Flat) -> None:
        if len(self.live) < MAX_LIVE:
            self._open(tracking, settings)

    def _open(self, tracking: Json, settings: Flat) -> None:
        run = self._init(
            tracking, {**nest(settings), SERIES: series(tracking)}, str(settings["task"])
        )
        self.live[tracking["id"]] = run, run.step - 1  # a resumed run has some rows already

    def rows(self, key: str, rows: list[Row]) -> None:
        if key in self.live:
            run, last = self.live[key]
            for row in (row for row in rows if (row["step"] or 0) > last):
                run.log(logged(row), step=row["step"], commit=True)
                self.live[key] = run, int(row["step"] or 0)

    def close(self, record: Json) -> None:
        stored, key = run_from(record | {"format": FORMAT}), record["tracking"]["id"]
        if key not in self.live:
            self._open(record["tracking"], stored.settings)
        self.rows(key, self.store.history(stored))
        run, _ = self.live.pop(key)
        summary = {
            k: getattr(stored, k) for k in ("status", "engine", "n_params", "seconds", "error")
        }
        summary |= record["metrics"] | logged(record["metrics"]) | {"run_id": stored.id}
        run.summary.update({name: value for name, value in summary.items() if value is not None})
        if stored.trained:
            self._attach(run, stored)
        self._finish(run, key, failed=stored.status == "failed")

    def _attach(self, run: Any, stored: Run) -> None:
        model = Model(self.store, stored)
        tables = {}
        if stored.embedding:
            tokens = ["(boundary)", *model.alphabet][:MAX_EMBEDDED]
            vectors = np.round(model.weights[stored.embedding].astype(float), 5).tolist()
            columns: list[str | int] = ["token", *(f"d{i}" for i in range(len(vectors[0])))]
            rows: list[Any] = [
                [token, *vector] for token, vector in zip(tokens, vectors, strict=False)
            ]
            tables["embeddings"] = wandb.Table(columns, rows)
        try:
            tables["samples"] = wandb.Table(["word"], [[word] for word in model.sample(seed=0)])
        except LmexpError as error:  # the model's source has changed since
            run.summary["samples_error"] = str(error)
        run.summary.update(tables)  # in the history, their sizes would be drawn as charts
        if stored.tracking.weights:
            artifact = wandb.Artifact(f"weights-{stored.id}", "model")
            artifact.add_file(str(self.store.folder(stored.id) / WEIGHTS))
            run.log_artifact(artifact)

    def analysis(
        self,
        tracking: Json,
        table: Json,
        figures: dict[str, str],
        summary: Json,
    ) -> None:
        run = self._init(tracking, {"sweep": tracking["group"]}, "analysis")
        images = {f"figures/{name}": wandb.Image(path) for name, path in figures.items()}
        run.log({"runs": wandb.Table(**table, allow_mixed_types=True)} | images)
        run.summary.update(summary)
        self._finish(run, tracking["id"], failed=False)

    def dashboard(self, project: str, entity: str | None) -> None:
        from lmexp.tracking.dashboard import save

        self.answer(closed=project, url=save(self.store, project, entity))

    def _finish(self, run: Any, key: str, failed: bool) -> None:
        def finish() -> None:
            try:
                run.finish(exit_code=int(failed))
                if self.mode == "online":
                    ledger.note(self.store, key, delivered=True)
                self.answer(closed=key)
            except Exception as error:
                self.answer(error=error)
            self.room.release()

        self.room.acquire()
        self.finishing.submit(finish)


def serve(store: str, mode: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for everyone
    answers, sys.stdout = sys.stdout, sys.stderr
    key = None

    def answer(error: Exception | None = None, **content: Any) -> None:
        if error is not None:
            text = str(error).rstrip(". ") or type(error).__name__
            content["error"] = text.replace(key, "(API key)") if key else text
        os.write(answers.fileno(), json.dumps(content).encode() + b"\n")

    try:
        if mode != "offline":
            key = credentials()
            if key is None and mode == "online":
                raise LmexpError("you are not logged in; run `wandb login`")
            mode = "offline" if key is None else "online"
        answer(mode=mode)
        client = Client(Store(store), mode, answer)
        for line in sys.stdin:
            order = json.loads(line)
            getattr(client, order.pop("do"))(**order)
            answer()
    except Exception as error:
        answer(error)
    else:  # lmexp is done or was killed: whatever is still open did not finish
        threading.Timer(ORPHAN_SECONDS, os._exit, [1]).start()
        for run, _ in client.live.values():
            run.finish(exit_code=1)
        wandb.teardown()
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve(*sys.argv[1:])
