"""Train a task's runs from their last checkpoint: the finder if need be, then each fold."""

import json
import time
import zlib
from collections.abc import Generator
from dataclasses import replace
from itertools import product, starmap, zip_longest
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from safetensors import numpy as safetensors

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.jobs import GIVE_WAY, STOP, Emit, Orders, Progress, Task
from lmexp.inference.sampling import sample
from lmexp.machine import ThreadBudget
from lmexp.models import families
from lmexp.models.family import under
from lmexp.parts.blame import PartError
from lmexp.settings.options import Options
from lmexp.store import WEIGHTS, Store
from lmexp.store.folder import pack
from lmexp.training import dispatch, loop
from lmexp.training.dispatch import Setup
from lmexp.training.engine import Result
from lmexp.training.loop import Checkpoint, Training, advance, blown_up, pooled

SAMPLES = 20
THREAD_FLOPS = 2.5e8  # the least share of a step that repays one of torch's threads
TENSORS = "state", "kept", "pending"  # of a checkpoint
T = TypeVar("T")


class Stopped(BaseException):
    """The sweep was interrupted, or its time is up. No model's code may catch it."""


class Computation:
    def __init__(
        self, task: Task, store: Store, options: Options, emit: Emit, orders: Orders
    ) -> None:
        self.task, self.store, self.options = task, store, options
        self.samples: dict[str, list[str]] = {}
        self.emit, self.orders = emit, orders
        self.first, self.engine = task.jobs[0], f"{task.engine} {task.device}"
        self.total, self.taken = dispatch.total_steps(self.first.spec), 0

        saved = [s for job in task.jobs if (s := _restore(store, job.id, self.engine))]
        steps = {s.folds[-1].step for s in saved if not blown_up(s.folds[-1].history)}
        if len(saved) < len(task.jobs) or max(len(steps), len({len(s.folds) for s in saved})) > 1:
            saved = []  # a stack goes on only as a whole
        # [fold][run]
        self.folds = [list(fold) for fold in zip(*(s.folds for s in saved), strict=True)]
        self.rate = saved[0].rate if saved else None
        self.resumed_at = sum(max(run.step for run in fold) for fold in self.folds)
        self.last_saved = time.monotonic()
        self.began = self.last_saved - (saved[0].seconds if saved else 0)

    def results(self) -> list[Result]:
        spec, setup = self.first.spec, self._setup()
        if spec.task == "lr_find":
            return [self._follow(loop.find(setup))]
        if spec.lr == "auto":
            self.rate = self.rate or self._find_rate(setup)
        specs = [job.spec.but(lr=self.rate or job.spec.lr) for job in self.task.jobs]
        folds = [
            self._train([replace(setup, spec=own, data=data) for own in specs], number)
            for number, data in enumerate(setup.data.folds)
        ]
        sizes = [fold.mass("val") for fold in setup.data.folds]
        results = [pooled(parts, sizes) for parts in zip(*folds, strict=True)]
        results[0].metrics.suggested_lr = self.rate
        return results

    def _setup(self) -> Setup:
        spec, data, initial = self.first.spec, load(self.first.spec.data), None
        if data.id != self.first.data:  # a worker process reads the file for itself
            raise LmexpError(f"{spec.data.path} changed during the sweep. Run the command again.")
        if spec.init_from:
            initial = self.store.tensors(self.store.find(spec.init_from), WEIGHTS)
        return Setup(self.task.engine, spec, data, self.task.device, initial, self._heed)

    def _heed(self) -> None:
        if self.orders() == STOP:
            raise Stopped

    def _follow(self, work: Generator[int, None, T]) -> T:
        """Run it to its end, with progress for the steps that it yields."""
        while self.orders() > GIVE_WAY:
            try:
                self.taken += next(work)
            except StopIteration as end:
                return end.value
            self.emit(Progress([self.first.id], self.taken / self.total))
        raise Stopped

    def _find_rate(self, setup: Setup) -> float:
        found = self._follow(loop.find(setup)).metrics
        if found.suggested_lr is None:
            raise PartError(f"lr=auto found no rate. {found.note}")
        return self._follow(loop.refine(setup, found.suggested_lr))

    def _train(self, setups: list[Setup], fold: int) -> list[Result]:
        spec, data, sent = self.first.spec, setups[0].data, 0
        before = dispatch.finder_steps(spec) + fold * spec.steps
        saved = self.folds[fold] if fold < len(self.folds) else []
        runs = list(starmap(Training, zip_longest(setups, saved)))
        flops = families.profile(spec, data.vocab).step_flops
        most = min(16, int(flops // THREAD_FLOPS)) if self.task.engine == "reference" else 1
        cores = ThreadBudget(self.orders, most)
        named = dict(zip((job.id for job in self.task.jobs), runs, strict=True))
        live, stack = list[Training](), None
        while going := [run for run in runs if not run.done]:
            if going != live:  # a run that has diverged leaves its stack
                live, stack = going, setups[0].stack([run.engine for run in going])
            live[0].engine.threads = cores.threads()
            advance(live, stack)
            loss = live[0].history[-1]["batch_loss"] if live[0].history else None
            progress = Progress([*named], (before + live[0].step) / self.total, loss)
            if spec.data.folds == 1:  # otherwise the history is pooled at the end
                progress.rows = {run_id: run.history[sent:] for run_id, run in named.items()}
                sent = max(len(run.history) for run in runs)
            self.emit(progress)
            stopping = self.orders() <= GIVE_WAY
            if stopping or time.monotonic() - self.last_saved > self.options.checkpoint_seconds:
                self._save([*self.folds[:fold], [run.checkpoint() for run in runs]])
            if stopping:
                raise Stopped
        if len(self.folds) <= fold + 1 < spec.data.folds:
            self.folds[fold : fold + 1] = [[run.checkpoint() for run in runs]]
        results = [run.result() for run in runs]
        for (run_id, run), result in zip(named.items(), results, strict=True):
            if self.options.wandb.wanted and not fold and not result.diverged:
                model, rng = run.engine.next_log_probs, np.random.default_rng(0)
                self.samples[run_id] = sample(model, data.vocabulary, SAMPLES, rng)
        return results

    def _save(self, folds: list[list[Checkpoint]]) -> None:
        """All but the last fold are finished."""
        self.last_saved = time.monotonic()
        about = self.engine, self.last_saved - self.began, self.rate
        for job, own in zip(self.task.jobs, zip(*folds, strict=True), strict=True):
            notes = json.dumps([[(fold.step, fold.history) for fold in own], *about]).encode()
            tensors = {"notes": np.frombuffer(notes, np.uint8)}
            for (number, fold), kind in product(enumerate(own), TENSORS):
                tensors |= {f"{number} {kind} {k}": v.copy() for k, v in vars(fold)[kind].items()}
            content = pack(tensors)
            checked = zlib.crc32(content).to_bytes(4) + content
            self.store.write(str(checkpoint_of(self.store, job.id)), checked)


class Saved(NamedTuple):
    folds: list[Checkpoint]
    engine: str
    seconds: float
    rate: float | None  # the one that lr=auto found


def checkpoint_of(store: Store, run_id: str, part: str = "checkpoint") -> Path:
    return store.root / "work" / f"{run_id}.{part}"


def _restore(store: Store, run_id: str, engine: str) -> Saved | None:
    """The checkpoint, if it is whole and this engine's."""
    path = checkpoint_of(store, run_id)
    raw = path.read_bytes() if path.exists() else b""
    if raw[:4] != zlib.crc32(raw[4:]).to_bytes(4) or not raw[4:]:
        return None
    tensors = safetensors.load(raw[4:])
    folds, *about = json.loads(tensors["notes"].tobytes())
    saved = Saved([], *about)
    for number, (step, history) in enumerate(folds):
        parts = {kind: under(tensors, f"{number} {kind} ") for kind in TENSORS}
        saved.folds.append(Checkpoint(step=step, history=history, **parts))
    return saved if saved.engine == engine else None
