"""The process that talks to wandb: it reads orders on stdin and answers on stdout.

It is a process of its own so that nothing wandb does, or waits for, can hold up training.
"""

import json
import os
import re
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import Any

import wandb
from PIL import Image
from wandb.sdk.lib import wbauth

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.settings.values import Flat, nest
from lmexp.store import WEIGHTS, Run, Store, Tracking
from lmexp.store.formats import FORMAT, Json
from lmexp.store.records import Row
from lmexp.store.upgrades import run_from
from lmexp.tracking import mirror
from lmexp.tracking.mirror import MODES, PROJECT, SERIES, Place, logged, series

MAX_LIVE = 32  # more runs than this at once are logged when they end
ORPHAN_SECONDS, FIRST_TRY_SECONDS = 10, 3
_SETTINGS: Any = {"console": "off", "disable_git": True, "x_save_requirements": False}
_SETTINGS |= {f"x_disable_{what}": True for what in ("stats", "meta", "machine_info")}
# wandb's own pauses between tries would soon outlast the mirror's patience.
_SETTINGS |= {"x_graphql_retry_wait_min_seconds": 0.5, "x_graphql_retry_wait_max_seconds": 2}
_SETTINGS |= {"x_graphql_retry_max": 150}


@dataclass
class Live:
    run: Any
    tracking: Tracking
    step: int  # the last that it has


class Client:
    def __init__(self, store: Store, online: bool, answer: Callable[..., None]) -> None:
        self.store, self.online, self.answer = store, online, answer
        self.settings = wandb.setup().settings
        self.live: dict[str, Live] = {}
        self.finishing = ThreadPoolExecutor(8)
        self.room = threading.Semaphore(8)

    @cached_property
    def api(self) -> wandb.Api:
        return wandb.Api()

    @cached_property
    def usual(self) -> Place:
        entity = self.settings.entity or (self.api.default_entity if self.online else None)
        return Place(self.settings.base_url, entity or "", self.settings.project or PROJECT)

    def _place(self, entity: str | None, project: str | None) -> Place:
        return Place(self.usual.host, entity or self.usual.entity, project or self.usual.project)

    def _state(self, tracking: Tracking, place: Place) -> mirror.State | None:
        return mirror.states(self.store, tracking, self.usual).get(place) if self.online else None

    def _place_of(self, run: Any) -> Place:
        """Under an agent, that is the agent's."""
        return Place(self.usual.host, run.entity, run.project)

    def _init(self, tracking: Tracking, place: Place, config: Json, job_type: str) -> Live | None:
        """None if the run was deleted on the server."""
        if not self.online:  # an offline run cannot be resumed, so its first part has to go
            for interrupted in self.store.root.glob(f"wandb/offline-run-*-{tracking.id}"):
                shutil.rmtree(interrupted, ignore_errors=True)
        begun = self._state(tracking, place) == "started" and not self.settings.sweep_id
        mode: Any = "online" if self.online else "offline"
        stop = partial(self.answer, stop=True)

        def start(**patience: Any) -> Any:
            return wandb.init(
                id=tracking.id,
                name=tracking.name,
                group=tracking.group,
                project=place.project,
                entity=place.entity or None,
                config=config,
                job_type=job_type,
                dir=self.store.root,
                reinit="create_new",
                resume="allow" if begun else None,
                settings=wandb.Settings(mode=mode, stop_fn=stop, **_SETTINGS, **patience),
            )

        if not (run := unless_deleted(start, tracking.id)):
            mirror.note(self.store, tracking, self.usual, place, "deleted")
            return None
        if self.online:
            mirror.note(self.store, tracking, self.usual, self._place_of(run), "started")
        return Live(run, tracking, run.step - 1)  # a resumed run has some rows already

    def open(self, tracking: Json, settings: Flat) -> None:
        own = Tracking(**tracking)
        if len(self.live) < MAX_LIVE:
            self._open(own, self._place(own.entity, own.project), settings)

    def _open(self, tracking: Tracking, place: Place, settings: Flat) -> None:
        config = {**nest(settings), SERIES: series(tracking)}
        if live := self._init(tracking, place, config, str(settings["task"])):
            self.live[tracking.id] = live

    def rows(self, key: str, rows: list[Row]) -> None:
        live = self.live.get(key)
        for row in rows:
            if live and (step := int(row["step"] or 0)) > live.step:
                live.run.log(logged(row) | mirror.first(row), step=step, commit=True)
                live.step = step

    def close(self, record: Json, trained: bool = False, samples: Any = None, **where: str) -> None:
        """Complete a run. One that was not just trained goes only to a server that lacks it."""
        stored = run_from(record | {"format": FORMAT})
        own, history = stored.tracking, self.store.history(stored)
        place = self._place(where.get("entity") or own.entity, where.get("project") or own.project)
        state = self._state(own, place)
        awaited = trained or self.settings.sweep_id  # an agent waits, wherever a result is from
        if not awaited and (not self.online or state == "delivered"):
            return self.answer(skipped=True)
        if own.id not in self.live and (awaited or state != "deleted"):
            self._open(own, place, stored.settings)
        self.rows(own.id, history)
        if not (live := self.live.pop(own.id, None)):
            return self.answer(skipped=True, deleted=stored.id)
        attach(live.run, self.store, stored, samples)
        self._finish(live, len(history), failed=stored.status == "failed")

    def analysis(self, tracking: Json, table: Json, figures: dict[str, str], summary: Flat) -> None:
        own = Tracking(**tracking)
        place = self._place(own.entity, own.project)
        live = self._init(own, place, {"sweep": own.group}, "analysis")
        assert live  # its id is new
        opened = {name: Image.open(BytesIO(bytes.fromhex(png))) for name, png in figures.items()}
        images = {f"figures/{name}": wandb.Image(image) for name, image in opened.items()}
        live.run.log({"runs": wandb.Table(**table, allow_mixed_types=True)} | images)
        live.run.summary.update(summary)
        self._finish(live, 1, failed=False)

    def dashboard(self, tracking: Json, notes: str, **where: str) -> None:
        """By default, where this run last went."""
        from lmexp.tracking.dashboard import save

        own = Tracking(**tracking)
        been = [p for p in mirror.states(self.store, own, self.usual) if p.host == self.usual.host]
        place = been[-1] if been else self._place(own.entity, own.project)
        place = self._place(**{"entity": place.entity, "project": place.project} | where)
        self.answer(closed=True, url=save(self.store, place, notes))

    def _finish(self, live: Live, rows: int, failed: bool) -> None:
        def finish() -> None:
            try:
                if self.online:
                    place = self._place_of(live.run)
                    _confirm(self.api, live.run, int(failed), rows)
                    mirror.note(self.store, live.tracking, self.usual, place, "delivered")
                else:
                    live.run.finish(exit_code=int(failed))
                self.answer(closed=True)
            except Exception as error:
                self.answer(error=error)
            self.room.release()

        self.room.acquire()
        self.finishing.submit(finish)


def serve(store: str, asked: str) -> None:
    """wandb resolves the mode from its settings files and environment, unless one is `asked`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for everyone
    answers, sys.stdout = sys.stdout, sys.stderr
    key = None

    def answer(error: Exception | None = None, **content: Any) -> None:
        if error is not None:
            text = str(error).rstrip(". ") or type(error).__name__
            content["error"] = text.replace(key, "(API key)") if key else text
        os.write(answers.fileno(), json.dumps(content).encode() + b"\n")

    try:
        settings = wandb.setup().settings
        mode = MODES.get(settings.mode, settings.mode)
        if mode == "online":
            quietly: Any = {"source": "lmexp", "prompt": False, "verify": False}
            login = wbauth.authenticate_session(host=settings.base_url, **quietly)
            if not login and asked == "online":
                raise LmexpError("you are not logged in; run `wandb login`")
            mode, key = mode if login else "offline", getattr(login, "api_key", None)
        answer(mode=mode)
        client = Client(Store(store), mode == "online", answer)
        for line in sys.stdin if mode != "disabled" else ():
            order = json.loads(line)
            getattr(client, order.pop("do"))(**order)
            answer()
    except Exception as error:
        answer(error)
    else:  # lmexp is done or was killed: whatever is still open did not finish
        threading.Timer(ORPHAN_SECONDS, os._exit, [1]).start()
        for live in client.live.values():
            live.run.finish(exit_code=1)
        wandb.teardown()
    finally:
        os._exit(0)  # wandb's exit hooks would wait for a server that has failed


MAX_EMBEDDED = 2000


def attach(run: Any, store: Store, stored: Run, samples: list[str] | None) -> None:
    metrics = asdict(stored.metrics)
    shown = "status", "engine", "n_params", "flops", "seconds", "error"
    summary = {name: getattr(stored, name) for name in shown}
    summary |= metrics | logged(metrics) | {"run_id": stored.id}
    if stored.trained:  # in the history, the tables' sizes would be drawn as charts
        model = Model(store, stored)
        if stored.embedding:
            tokens = ["(boundary)", *model.alphabet][:MAX_EMBEDDED]
            vectors = model.weights[stored.embedding].astype(float).round(5)
            columns: list[str | int] = ["token", *(f"d{i}" for i in range(vectors.shape[1]))]
            rows: list[Any] = [[token, *vectors[i].tolist()] for i, token in enumerate(tokens)]
            summary["embeddings"] = wandb.Table(columns, rows)
        try:
            words = samples or model.sample(seed=0)
            summary["samples"] = wandb.Table(["word"], [[word] for word in words])
        except LmexpError as error:  # the model's source has changed since
            summary["samples_error"] = str(error)
    run.summary.update({name: value for name, value in summary.items() if value is not None})
    if stored.trained and stored.tracking.weights:
        artifact = wandb.Artifact(f"weights-{stored.id}", "model")
        artifact.add_file(str(store.folder(stored.id) / WEIGHTS))
        run.log_artifact(artifact)


_COUNT = """query RunResumeStatus($project: String, $entity: String, $name: String!) {
    model(name: $project, entityName: $entity) {
        bucket(name: $name, missingOk: true) { historyLineCount }
    }
}"""
_LOSS = re.compile("filestream: fatal|failed to (upload|log artifact)|RunFiles returned error")
PAUSES = (0, 0.5, 1, 2, 4)  # seconds; a server may count rows a moment after it takes them


def unless_deleted(start: Callable[..., Any], run_id: str) -> Any:
    """The id of a deleted run can never be used again, and wandb would retry it for minutes. So
    the first try is short, and only another kind of failure gets wandb's usual patience."""
    try:
        return start(init_timeout=FIRST_TRY_SECONDS)
    except wandb.Error as error:
        wandb.setup().ensure_service().inform_finish(run_id)  # or the id would stay in use
        return None if "previously created and deleted" in str(error) else start()


def _confirm(api: wandb.Api, run: Any, exit_code: int, rows: int) -> None:
    """Raises unless the server has the run: wandb only warns after an upload has failed."""
    log = Path(run.settings.log_internal)
    where = {"entity": run.entity, "project": run.project, "name": run.id}
    run.finish(exit_code=exit_code)
    if _LOSS.search(log.read_text("utf-8", "replace")):
        raise wandb.Error("the server refused a run's data")
    for pause in PAUSES:
        time.sleep(pause)
        answer: Any = api._service_api.execute_graphql(_COUNT, where)
        bucket = answer["model"]["bucket"] or {}
        if (bucket.get("historyLineCount") or 0) >= rows:
            return
    raise wandb.Error("the server lacks some of a run's rows")
