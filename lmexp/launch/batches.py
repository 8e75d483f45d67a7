"""One batch of a plan: skip what the store has, train the rest, and mirror both to wandb."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from rich import progress
from rich.console import Console

from lmexp.execution.jobs import Done, Event, Job, Planned, Progress, Started
from lmexp.execution.runner import Runner
from lmexp.launch.plan import Plan
from lmexp.store.records import Run, Sweep
from lmexp.terminal import LmexpError, counted, number, printable, say, show
from lmexp.tracking.mirror import Mirror

QUIET_SECONDS = 30  # between plain lines when no run ends


def _outcome(run: Run) -> str:
    if run.status != "finished":
        return f"{run.status}: {run.error}" if run.error else run.status
    if run.range_test:
        return f"suggested lr {number(run.metrics.suggested_lr, 'g')}"
    return f"val NLL {run.val_nll:.3f} in {run.seconds:.1f} s"


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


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
        return f"trial {run_id[:8]}" if self.sweep.kind == "tune" else self.sweep.label(run_id)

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
            elif _in_notebook():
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
                listed = self.quiet or (self.bar.disable and self.sweep.kind != "tune")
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
