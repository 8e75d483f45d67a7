"""What a command has asked for so far, and how each batch of that is trained and shown."""

import json
import math
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from rich import progress
from rich.console import Console

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.jobs import Done, Event, Job, Planned, Progress, Started
from lmexp.execution.runner import Runner
from lmexp.package import digest
from lmexp.settings.options import Options
from lmexp.settings.values import Flat
from lmexp.store import Run, Stage, Store, Sweep, SweepKind
from lmexp.terminal import printable, say, show
from lmexp.tracking.mirror import Mirror, agents_sweep
from lmexp.wording import counted, number, override


class Request(NamedTuple):
    job: Job
    overrides: dict[str, str]  # by key, as typed
    stage: Stage = "grid"

    @property
    def values(self) -> Flat:
        """Its settings, with the preset and any NAME@RUN as they were asked for."""
        typed = {key: text.partition("=")[2].strip("'") for key, text in self.overrides.items()}
        pinned = {k: v for k, v in typed.items() if v.startswith(f"{self.job.settings.get(k)}@")}
        preset = {"experiment": typed["experiment"]} if "experiment" in typed else {}
        return self.job.settings | pinned | preset


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    options: Options
    store: Store
    requests: tuple[Request, ...]


def by_key(overrides: Sequence[str]) -> dict[str, str]:
    return {text.lstrip("+~").partition("=")[0]: text for text in overrides}


def _refuse_search(kind: SweepKind, jobs: list[Job], options: Options) -> None:
    name = "settle=true" if kind == SweepKind.SETTLE else f"lmexp.{kind}"
    if options.shard:
        raise LmexpError(f"{name} chooses its own batches. Remove shard, or use another launcher.")
    if any(job.spec.task != "train" for job in jobs):
        raise LmexpError(f"{name} needs models. Remove task=lr_find.")
    if len({load(job.spec.data).scored_on for job in jobs}) > 1:
        raise LmexpError(f"{name} compares runs on one word list and split. Give each its command.")
    if kind == SweepKind.SETTLE and len({job.spec.but(seed=0) for job in jobs}) == 1:
        raise LmexpError(
            "settle=true needs a question, as in -m block_size=2,3,5,8. To search all the "
            "settings, use python -m lmexp.tune."
        )


def begin(
    kind: SweepKind,
    command: list[str],
    name: str | None,
    options: Options,
    first: Sequence[Request],
    salt: str,
) -> Plan:
    """Each shard of a sweep, and each rerun, gets the same id."""
    kind = SweepKind(kind)
    kind = SweepKind.SETTLE if kind == SweepKind.GRID and options.settle else kind
    if kind != SweepKind.GRID:
        _refuse_search(kind, [request.job for request in first], options)
    stopped = None if kind == SweepKind.GRID else "It has not finished"
    empty = Sweep("", "", kind, command, options.eps, [], {}, {}, time.time(), stopped)
    plan = asking(Plan(empty, options, Store(options.store), ()), first)
    sweep = plan.sweep
    asked = [key for key in sweep.keys if key != "seed"][:3] or sweep.keys
    name = options.name or name or "+".join(asked) or "run"
    search = [] if kind == SweepKind.GRID else [kind, str(options.eps), salt]
    if kind == SweepKind.TUNE:  # its first batch does not say what else it will try
        search += sorted(t for t in command if not re.match(r"(store|force|wandb\.\w+)=", t))
    elif search:
        search += [word for word in command if word.startswith("lr=")]  # which holds the rate
    safe = re.sub(r"[^\w.+-]", "_", name)
    sweep_id = f"{safe}-{digest(json.dumps([*sweep.runs, *search]))[:6]}"
    return replace(plan, sweep=replace(sweep, id=sweep_id, name=name))


def asking(plan: Plan, requests: Sequence[Request]) -> Plan:
    """With these in place of its own. A tuning's keys are those of all its stages. Elsewhere a
    stage's own settings, such as the check's steps, are only in its runs' values."""
    stages: dict[Stage, dict[str, None]] = {}
    firsts: dict[str, Request] = {}
    for request in requests:
        stages.setdefault(request.stage, {})[request.job.id] = None
        firsts.setdefault(request.job.id, request)
    values = {run_id: request.values for run_id, request in firsts.items()}
    everywhere = _varied([(firsts[i].overrides, values[i]) for i in firsts])
    keys = _varied([(firsts[i].overrides, values[i]) for i in stages["grid"]])
    if plan.sweep.kind == SweepKind.TUNE:
        everywhere = [key for key in everywhere if key != "evals"]
        keys = [key for key in everywhere if key != "data.folds"]
    runs = {}
    for run_id, own in values.items():
        shown = keys if run_id in stages["grid"] else [*keys, *everywhere]
        runs[run_id] = {key: own[key] for key in shown if key in own}
    listed = {stage: list(ids) for stage, ids in stages.items()}
    sweep = replace(plan.sweep, keys=keys, runs=runs, stages=listed)
    return replace(plan, sweep=sweep, requests=tuple(requests))


def _varied(runs: list[tuple[dict[str, str], Flat]]) -> list[str]:
    """The keys that were given several values, and that make runs differ."""
    differing, first = dict[str, None](), Flat()
    for _, values in runs:
        differing |= {k: None for k, value in values.items() if first.setdefault(k, value) != value}
    named = dict.fromkeys(key for given, _ in runs for key in given)
    swept = [key for key in named if len({given.get(key) for given, _ in runs}) > 1]
    others = [key for key in differing if key not in swept]
    if "data" in swept:  # a group that is no setting, so those it changes stand for it
        swept += [key for key in others if key.startswith("data.")]
    if "experiment" in swept and len(others) == 1:
        swept[swept.index("experiment")] = others[0]
    return [key for key in swept if key in differing]


def saved(plan: Plan) -> Plan:
    """Write its record. The trials of a W&B sweep share one, to which other agents add too."""
    if not (agents := agents_sweep()):
        plan.store.save_sweep(plan.sweep)
        return plan
    name = f"wandb-{agents}"
    with plan.store.locked(name, wait=True):
        runs = next((sweep.runs for sweep in plan.store.sweeps() if sweep.id == name), {})
        for request in plan.requests:
            own = request.values
            runs[request.job.id] = {key: own[key] for key in request.overrides if key in own}
        named = dict.fromkeys(key for values in runs.values() for key in values)
        taken = {k: dict.fromkeys(own[k] for own in runs.values() if k in own) for k in named}
        keys, command = [key for key in taken if len(taken[key]) > 1], plan.sweep.command
        if math.prod(map(len, taken.values())) == len(runs):  # a grid, which -m can repeat
            lists = {k: ",".join(override(k, v).partition("=")[2] for v in taken[k]) for k in keys}
            grid = by_key(command) | {key: f"{key}={texts}" for key, texts in lists.items()}
            command = ["-m", *(word for word in grid.values() if word != "-m")]
        sweep = replace(plan.sweep, id=name, name=name, command=command, keys=keys, runs=runs)
        sweep.stages = {"grid": [*runs]}
        plan.store.save_sweep(sweep)
    return replace(plan, sweep=sweep)


QUIET_SECONDS = 30  # between plain lines when no run ends


def _outcome(run: Run) -> str:
    if run.status != "finished":
        return f"{run.status}: {run.error}" if run.error else run.status
    if run.range_test:
        return f"suggested lr {number(run.metrics.suggested_lr, 'g')}"
    return f"val NLL {run.val_nll:.3f} in {run.seconds:.1f} s"


@lru_cache(maxsize=1)
def _cell(_: float) -> Any:
    """In a notebook, one line for the whole of a command."""
    return sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)


class Display:
    """A bar on a terminal, and otherwise a line now and then."""

    def __init__(self, sweep: Sweep, quiet: bool) -> None:
        self.sweep, self.quiet, self.began = sweep, quiet, time.monotonic()
        self.cost: dict[str, float] = {}  # each run's estimated seconds
        self.done: dict[str, float] = {}  # and how many of those are behind it
        self.ended, self.last_line, self.pause = 0, self.began, 1 if quiet else QUIET_SECONDS
        columns = progress.BarColumn(), progress.TextColumn("{task.description}", markup=False)
        hidden, console = quiet or not sys.stderr.isatty(), Console(stderr=True)
        self.bar = progress.Progress(*columns, console=console, transient=True, disable=hidden)
        self.task = self.bar.add_task("Preparing", total=1)

    def _name(self, run_id: str) -> str:
        return (
            f"trial {run_id[:8]}" if self.sweep.kind == SweepKind.TUNE else self.sweep.label(run_id)
        )

    def _show(self, text: str, lasting: bool) -> None:
        now, share = time.monotonic(), sum(self.done.values()) / sum(self.cost.values())
        left = (now - self.began) * (1 - share) / share if share else 0
        line = f"[{self.ended}/{len(self.cost)}] {text.replace('{share}', f'{share:.0%}', 1)}"
        line += f", about {left:,.0f} s left" if left >= 1 else ""
        self.bar.update(self.task, completed=share, description=printable(line))
        if lasting or (self.bar.disable and now - self.last_line > self.pause):
            self.last_line = now
            if not self.quiet:
                say(line)
            elif (ipython := sys.modules.get("IPython")) and hasattr(
                ipython.get_ipython(), "kernel"
            ):
                _cell(self.sweep.started).update({"text/plain": line}, raw=True)

    def update(self, event: Event) -> None:
        match event:
            case Planned(tasks):
                self.cost = {job.id: t.seconds / len(t.jobs) for t in tasks for job in t.jobs}
                self.began = time.monotonic()
            case Started(jobs, _, step) if step and jobs[0].id not in self.done and not self.quiet:
                name = self._name(jobs[0].id) if len(jobs) == 1 else f"a stack of {len(jobs)}"
                say(f"Resuming {name} from its checkpoint at step {step:,}.")
            case Progress(ids, share, loss):
                self.done |= {run_id: share * self.cost[run_id] for run_id in ids}
                latest = f", {self._name(ids[0])} at training loss {loss:.3f}" if loss else ""
                self._show("{share} done" + latest, lasting=False)
            case Done(run):
                self.ended, self.done[run.id] = self.ended + 1, self.cost[run.id]
                listed = self.quiet or (self.bar.disable and self.sweep.kind != SweepKind.TUNE)
                self._show(f"{self._name(run.id)}: {_outcome(run)}", listed or not run.trained)


Elsewhere = Callable[[list[Job]], None]  # has another launcher train these
TURNS = 10  # in a search's budget; after one, a run gives way to those that wait


@dataclass(frozen=True)
class Crew:
    """What serves a command's batches, one after another."""

    runner: Runner
    mirror: Mirror
    quiet: bool = False
    deadline: float = math.inf  # by time.monotonic(); it waits for a first model
    results: dict[str, Run | None] = field(default_factory=dict)  # None for a job that was lost

    def tell(self, text: str) -> None:
        """A notebook gets only the sweep's name and the warnings."""
        if not self.quiet:
            say(text)
        elif text.startswith(("Sweep", "Warning")):
            show(text)

    @property
    def failures(self) -> list[str]:
        lost = [run for run in self.results.values() if not run or run.status == "failed"]
        return [(run and run.error) or "its job was lost" for run in lost]

    def check_time(self) -> None:
        if time.monotonic() > self.deadline and any(r and r.trained for r in self.results.values()):
            raise TimeoutError


def train(
    plan: Plan, crew: Crew, jobs: Sequence[Job], why: str = "", elsewhere: Elsewhere | None = None
) -> list[Run]:
    """The records of those jobs that have one afterwards. Raises TimeoutError at the deadline."""
    (index, count), first = plan.options.slice, not crew.results
    own = list({job.id: job for job in jobs}.values())[index % count :: count]
    for job in (job for job in own if job.id not in crew.results and not plan.options.force):
        if (run := plan.store.intact(job.id)) and run.status != "failed":
            crew.results[job.id] = run
            crew.mirror.reused(run, *plan.options.wandb.place)
    todo = [job for job in own if job.id not in crew.results]
    if first:
        stored = f"{len(own) - len(todo):,} already in the store"
        crew.tell(f"Sweep {plan.sweep.id}: {counted(len(todo), 'run')} to train, {stored}.")
    if todo:
        crew.check_time()
        if why:
            crew.tell(f"{why}: {counted(len(todo), 'run')}.")
        if elsewhere:
            _train_elsewhere(plan, crew, todo, elsewhere)
        else:
            _train_here(plan, crew, todo)
    return [run for job in jobs if (run := crew.results.get(job.id))]


def _train_elsewhere(plan: Plan, crew: Crew, jobs: list[Job], elsewhere: Elsewhere) -> None:
    """The store says which jobs finished, whatever the launcher returns."""
    before = {job.id: plan.store.intact(job.id) for job in jobs}
    elsewhere(jobs)
    for run_id, old in before.items():
        crew.results[run_id] = run if (run := plan.store.intact(run_id)) != old else None


def _train_here(plan: Plan, crew: Crew, jobs: list[Job]) -> None:
    def watch(event: Event | None) -> None:
        if event:
            display.update(event)
            crew.mirror.update(event)
        if isinstance(event, Done):
            crew.results[event.run.id] = event.run
        else:
            crew.check_time()

    turn = max(plan.options.budget / TURNS, 1) if crew.deadline < math.inf else math.inf
    display = Display(plan.sweep, crew.quiet)
    with nullcontext() if display.bar.disable else display.bar:
        crew.runner.run(jobs, plan.sweep, watch, turn)


def finish(crew: Crew) -> None:
    """Wait for wandb, and raise if a run failed."""
    if line := crew.mirror.finish():
        crew.tell(line)
    if failures := crew.failures:
        failed = f"{counted(len(failures), 'run')} failed. The same command tries them again."
        raise LmexpError("\n".join([failed, *(dict.fromkeys(failures) if crew.quiet else ())]))
