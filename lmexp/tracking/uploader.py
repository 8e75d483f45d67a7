"""Turn the orders of messages.py into wandb runs. This runs in the process of client.py."""

import shutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import wandb

from lmexp.settings.values import Flat, nest
from lmexp.store import Store, Tracking
from lmexp.store.formats import Json
from lmexp.store.records import Row
from lmexp.tracking import contents, delivery, messages, names
from lmexp.tracking.ledger import Ledger, Place, State
from lmexp.tracking.messages import Order, Reply

MAX_LIVE = 32  # When more runs than this train at once, the rest are logged as they end.
MAX_FINISHING = 8  # runs at a time, since each mostly waits for the server

_SETTINGS: dict[str, Any] = {
    # This process only relays, so its output, machine and files say nothing about a run.
    "console": "off",
    "disable_git": True,
    "x_save_requirements": False,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    # On SageMaker, wandb would replace each run's id and group.
    "sagemaker_disable": True,
    # wandb's own pauses between tries would soon outlast the mirror's patience.
    "x_graphql_retry_wait_min_seconds": 0.5,
    "x_graphql_retry_wait_max_seconds": 2,
    "x_graphql_retry_max": 150,
}


@dataclass
class LiveRun:
    """A run that is open in wandb."""

    run: wandb.Run
    tracking: Tracking
    last_step: int  # of the latest row that wandb has


class Uploader:
    """It follows one order at a time. The ledger tells it what the server has already."""

    def __init__(self, store: Store, online: bool, reply: Callable[[Reply], None]) -> None:
        self.store = store
        self.online = online
        self.reply = reply
        self._settings = wandb.setup().settings
        self._live: dict[str, LiveRun] = {}  # by their ids in wandb
        self._finishers = ThreadPoolExecutor(MAX_FINISHING)
        self._free_finishers = threading.Semaphore(MAX_FINISHING)

    def follow(self, order: Order) -> None:
        match order:
            case messages.OpenRun():
                self._open_run(order)
            case messages.LogRows():
                self._log_rows(order.wandb_id, order.rows)
            case messages.CompleteRun():
                self._complete_run(order)
            case messages.LogAnalysis():
                self._log_analysis(order)
            case messages.SaveDashboard():
                self._save_dashboard(order)

    def abandon_open_runs(self) -> None:
        for live in self._live.values():
            live.run.finish(exit_code=1)

    def _open_run(self, order: messages.OpenRun) -> None:
        if len(self._live) < MAX_LIVE:
            place = self._default_place.redirected(order.tracking)
            was_interrupted = self._ledger_state(order.tracking, place) is State.STARTED
            self._start_training_run(order.tracking, place, order.settings, resume=was_interrupted)

    def _log_rows(self, wandb_id: str, rows: list[Row], script_metric: str | None = None) -> None:
        live = self._live.get(wandb_id)
        if not live:
            return
        for row in rows:
            step = int(row["step"] or 0)
            if step > live.last_step:
                live.run.log(names.history_row(row, script_metric), step=step, commit=True)
                live.last_step = step

    def _complete_run(self, order: messages.CompleteRun) -> None:
        """Log what wandb still lacks of a stored run, and finish it there."""
        stored = order.run
        tracking = stored.tracking
        place = self._default_place.redirected(tracking).redirected(order.destination)
        state = self._ledger_state(tracking, place)
        if not order.is_new:
            if not self.online or state is State.DELIVERED:
                self.reply(messages.Skipped())
                return
            if state is State.DELETED:
                self.reply(messages.DeletedOnServer(stored.id))
                return

        if tracking.id not in self._live:
            # The server may have rows that the ledger never heard of, as after `wandb sync`.
            self._start_training_run(tracking, place, stored.settings, resume=True)
        history = self.store.history(stored)
        self._log_rows(tracking.id, history, stored.script.metric if stored.script else None)
        if live := self._live.pop(tracking.id, None):
            contents.add_results(live.run, self.store, stored, order.samples)
            self._finish(live, n_rows=len(history), failed=stored.status == "failed")
        else:
            self.reply(messages.DeletedOnServer(stored.id))

    def _log_analysis(self, order: messages.LogAnalysis) -> None:
        tracking = order.tracking
        place = self._default_place.redirected(tracking).redirected(order.destination)
        if self._ledger_state(tracking, place) is State.DELIVERED:
            self.reply(messages.Skipped())
            return
        live = self._start_in_wandb(
            tracking, place, {"sweep": tracking.group}, "analysis", resume=True
        )
        if live:
            contents.add_analysis(live.run, order)
            self._finish(live, n_rows=1, failed=order.failed)
        else:
            self.reply(messages.DeletedOnServer(tracking.name))

    def _save_dashboard(self, order: messages.SaveDashboard) -> None:
        from lmexp.tracking import dashboard  # It needs an optional package.

        place = self._default_place.redirected(order.tracking)
        # The dashboard goes where the run last went on this server. The ledger has that last.
        for visited in self._ledger.states(order.tracking):
            if visited.host == place.host:
                place = visited
        url = dashboard.save(self.store, place.redirected(order.destination), order.notes)
        self.reply(messages.Delivered(url))

    @cached_property
    def _api(self) -> wandb.Api:
        return wandb.Api()

    @cached_property
    def _default_place(self) -> Place:
        entity = self._settings.entity
        if not entity and self.online:
            entity = self._api.default_entity
        project = self._settings.project or names.DEFAULT_PROJECT
        return Place(self._settings.base_url, entity or "", project)

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self.store, self._default_place)

    def _ledger_state(self, tracking: Tracking, place: Place) -> State | None:
        return self._ledger.states(tracking).get(place) if self.online else None

    def _place_of(self, run: wandb.Run) -> Place:
        """Return where a run really went. An agent's trial goes to the agent's project."""
        return Place(self._default_place.host, run.entity, run.project)

    def _start_training_run(
        self, tracking: Tracking, place: Place, settings: Flat, resume: bool
    ) -> None:
        """Start the run in wandb and keep it among the live ones, unless the server deleted it."""
        config = {**nest(settings), names.SERIES: names.series(tracking)}
        if live := self._start_in_wandb(
            tracking, place, config, str(settings.get("task", "train")), resume
        ):
            self._live[tracking.id] = live

    def _start_in_wandb(
        self, tracking: Tracking, place: Place, config: Json, job_type: str, resume: bool
    ) -> LiveRun | None:
        """Start a run in wandb, or return None if it was deleted on the server."""
        if not self.online:  # An offline run cannot be resumed, so its first part has to go.
            for interrupted in self.store.root.glob(f"wandb/offline-run-*-{tracking.id}"):
                shutil.rmtree(interrupted, ignore_errors=True)
        # Under a W&B agent, the run gets the agent's id instead, so there is nothing to resume.
        resume = resume and self.online and not self._settings.sweep_id

        def start(**timeouts: Any) -> wandb.Run:
            settings = wandb.Settings(
                mode="online" if self.online else "offline",
                stop_fn=partial(self.reply, messages.StopPressed()),
                **_SETTINGS,
                **timeouts,
            )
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
                resume="allow" if resume else None,
                settings=settings,
            )

        run = delivery.start_unless_deleted(start, self._settings.run_id or tracking.id)
        if not run:
            self._ledger.note(tracking, place, State.DELETED)
            return None
        if self.online:
            self._ledger.note(tracking, self._place_of(run), State.STARTED)
        return LiveRun(run, tracking, last_step=run.step - 1)  # A resumed run has some rows.

    def _finish(self, live: LiveRun, n_rows: int, failed: bool) -> None:
        """Finish a run in the background. Waiting for a free thread limits the open runs."""
        self._free_finishers.acquire()
        self._finishers.submit(self._finish_and_reply, live, n_rows, 1 if failed else 0)

    def _finish_and_reply(self, live: LiveRun, n_rows: int, exit_code: int) -> None:
        try:
            if self.online:
                place = self._place_of(live.run)
                delivery.finish_and_confirm(self._api, live.run, exit_code, n_rows)
                self._ledger.note(live.tracking, place, State.DELIVERED)
            else:
                live.run.finish(exit_code=exit_code)
            self.reply(messages.Delivered())
        except Exception as error:
            self.reply(messages.Failed.by(error))
        finally:
            self._free_finishers.release()
