"""Progress bars on a terminal, and plain lines anywhere else."""

import sys
import time
from functools import lru_cache
from typing import Any, Self

from rich import progress
from rich.console import Console

from lmexp.execution.tasks import Done, Event, Planned, Progress, Started
from lmexp.store.records import Run, Sweep
from lmexp.terminal import counted, number, printable, say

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
        _cell(self.sweep.started).update({"text/plain": line}, raw=True) if self.quiet else say(
            line
        )

    def update(self, event: Event) -> None:
        if self.quiet and not _in_notebook():
            return
        match event:
            case Planned(tasks):
                self.cost = {
                    j.id: task.seconds / len(task.jobs) for task in tasks for j in task.jobs
                }
                self.total, self.began = sum(self.cost.values()), time.monotonic()
                self.bars.update(self.overall, description=counted(len(self.cost), "run"))
            case Started(jobs, _, step) if jobs[0].id not in self.active:
                name = self._name(jobs[0].id) if len(jobs) == 1 else f"a stack of {len(jobs)}"
                bar = self.bars.add_task(printable(name), total=1)
                self.active[jobs[0].id] = bar, sum(self.cost[job.id] for job in jobs), 0.0
                if step:
                    say(f"Resuming {name} from its checkpoint at step {step:,}.")
            case Progress(first, share):
                bar, cost, _ = self.active[first]
                self.active[first] = bar, cost, share
                self.bars.update(bar, completed=share)
                if self.bars.disable and time.monotonic() - self.last_line > self.pause:
                    self._line(f"{self._share():.0%} done")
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
