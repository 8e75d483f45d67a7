"""One batch of a plan: skip what the store has, train the rest, and mirror both to wandb."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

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
    def __init__(self, sweep: Sweep, quiet: bool) -> None:
        self.sweep, self.quiet, self.began = sweep, quiet, time.monotonic()
        self.cost: dict[str, float] = {}  # each run's estimated seconds
        self.total, self.ended, self.spent = 1.0, 0, 0.0
        self.last_line, self.pause = self.began, 1 if quiet else QUIET_SECONDS
        self.active: dict[str, tuple[progress.TaskID, float, float]] = {}  # bar, cost, share
        self.bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            disable=quiet or not sys.stderr.isatty(),
        )
        self.overall = self.bars.add_task("Preparing", total=1)

    def __enter__(self) -> Self:
        if not self.bars.disable:
            self.bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def _name(self, run_id: str) -> str:
        return f"trial {run_id[:8]}" if self.sweep.kind == "tune" else self.sweep.label(run_id)

    def _share(self) -> float:
        under_way = sum(cost * share for _, cost, share in self.active.values())
        return (self.spent + under_way) / self.total

    def _line(self, text: str) -> None:
        self.last_line, share = time.monotonic(), self._share()
        left = (self.last_line - self.began) * (1 - share) / share if share else 0
        if left >= 1:
            text += f", about {left:,.0f} s left"
        line = f"[{self.ended}/{len(self.cost)}] {text}"
        if not self.quiet:
            return say(line)
        _cell(self.sweep.started).update({"text/plain": line}, raw=True)

    def update(self, event: Event) -> None:
        if self.quiet and not _in_notebook():
            return
        match event:
            case Planned(tasks):
                self.cost = {job.id: t.seconds / len(t.jobs) for t in tasks for job in t.jobs}
                self.total, self.began = sum(self.cost.values()), time.monotonic()
                self.bars.update(self.overall, description=counted(len(self.cost), "run"))
            case Started(jobs, _, step) if jobs[0].id not in self.active:
                name = self._name(jobs[0].id) if len(jobs) == 1 else f"a stack of {len(jobs)}"
                bar = self.bars.add_task(printable(name), total=1)
                self.active[jobs[0].id] = bar, sum(self.cost[job.id] for job in jobs), 0.0
                if step:
                    say(f"Resuming {name} from its checkpoint at step {step:,}.")
            case Progress(first, share, loss):
                bar, cost, _ = self.active[first]
                self.active[first] = bar, cost, share
                self.bars.update(bar, completed=share)
                if self.bars.disable and time.monotonic() - self.last_line > self.pause:
                    latest = f", {self._name(first)} at training loss {loss:.3f}" if loss else ""
                    self._line(f"{self._share():.0%} done{latest}")
            case Done(run):
                self.ended, self.spent = self.ended + 1, self.spent + self.cost[run.id]
                if run.id in self.active:
                    self.bars.remove_task(self.active.pop(run.id)[0])
                if (
                    self.quiet
                    or (self.bars.disable and self.sweep.kind != "tune")
                    or run.status != "finished"
                ):
                    self._line(f"{self._name(run.id)}: {_outcome(run)}")
        self.bars.update(self.overall, completed=self._share())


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
    with Display(plan.sweep, crew.quiet) as display:
        crew.runner.run(jobs, plan.sweep, watch, turn)


def finish(crew: Crew) -> None:
    """Wait for wandb, and raise if a run failed."""
    if line := crew.mirror.finish():
        crew.tell(line)
    if failures := crew.failures:
        failed = f"{counted(len(failures), 'run')} failed. The same command tries them again."
        raise LmexpError("\n".join([failed, *(dict.fromkeys(failures) if crew.quiet else ())]))
