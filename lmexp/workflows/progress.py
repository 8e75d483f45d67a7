"""Show how far a batch has come: a bar on a terminal, and otherwise a line now and then."""

import sys
import time
from functools import lru_cache
from typing import Any

from rich import progress
from rich.console import Console

from lmexp.execution.events import Done, Event, Planned, Progress, Started
from lmexp.store import Run, Sweep, SweepKind
from lmexp.terminal import printable, say
from lmexp.wording import number

LOG_SECONDS = 30  # between plain lines, while no run ends
NOTEBOOK_SECONDS = 1


class ProgressDisplay:
    """It shows nothing until the first event, since an executor may have none to tell."""

    def __init__(self, sweep: Sweep, quiet: bool) -> None:
        self._sweep = sweep
        self._quiet = quiet
        self._has_bar = not quiet and sys.stderr.isatty()
        self._runs_are_trials = sweep.kind is SweepKind.TUNE  # too many, and too long, to name
        self._bar: progress.Progress | None = None
        self._seconds: dict[str, float] = {}  # each run's estimated time
        self._seconds_done: dict[str, float] = {}  # and how much of that is behind it
        self._ended = 0
        self._began = time.monotonic()
        self._last_line = self._began

    def update(self, event: Event) -> None:
        if self._has_bar and self._bar is None:
            self._bar = _start_bar()
        match event:
            case Planned():
                self._seconds = event.seconds
                self._began = time.monotonic()
            case Started():
                self._show_start(event)
            case Progress():
                self._show_progress(event)
            case Done():
                self._show_end(event.run)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _name(self, run_id: str) -> str:
        if self._runs_are_trials:
            return f"trial {run_id[:8]}"
        return self._sweep.label(run_id)

    def _share_done(self) -> float:
        return sum(self._seconds_done.values()) / sum(self._seconds.values())

    def _show_start(self, event: Started) -> None:
        first = event.jobs[0]
        only_gave_way = first.id in self._seconds_done
        if self._quiet or not event.step or only_gave_way:
            return
        name = self._name(first.id) if len(event.jobs) == 1 else f"a stack of {len(event.jobs)}"
        say(f"Resuming {name} from its checkpoint at step {event.step:,}.")

    def _show_progress(self, event: Progress) -> None:
        for run_id in event.ids:
            self._seconds_done[run_id] = event.share * self._seconds[run_id]
        text = f"{self._share_done():.0%} done"
        if event.loss:
            text += f", {self._name(event.ids[0])} at training loss {event.loss:.3f}"
        if event.score is not None and self._sweep.script:
            text += f", {self._name(event.ids[0])} at {self._sweep.script.metric} {event.score:g}"
        self._show(text, gets_a_line=False)

    def _show_end(self, run: Run) -> None:
        self._ended += 1
        self._seconds_done[run.id] = self._seconds[run.id]
        lists_each_run = self._quiet or not (self._has_bar or self._runs_are_trials)
        self._show(f"{self._name(run.id)}: {_result(run)}", lists_each_run or not run.trained)

    def _show(self, text: str, gets_a_line: bool) -> None:
        now = time.monotonic()
        share = self._share_done()
        line = f"[{self._ended}/{len(self._seconds)}] {text}"
        seconds_left = (now - self._began) * (1 - share) / share if share else 0
        if seconds_left >= 1:
            line += f", about {seconds_left:,.0f} s left"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=share, description=printable(line))

        pause = NOTEBOOK_SECONDS if self._quiet else LOG_SECONDS
        line_is_due = not self._has_bar and now - self._last_line > pause
        if not (gets_a_line or line_is_due):
            return
        self._last_line = now
        if not self._quiet:
            say(line)
        elif _in_a_notebook():
            _notebook_line(self._sweep.started).update({"text/plain": line}, raw=True)


def _start_bar() -> progress.Progress:
    text = progress.TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    bar = progress.Progress(progress.BarColumn(), text, console=console, transient=True)
    bar.add_task("Preparing", total=1)
    bar.start()
    return bar


def _result(run: Run) -> str:
    if run.script and run.trained:
        return f"{run.script.metric} {run.score:g} in {run.seconds:.1f} s"
    if run.script and run.note:
        return f"{run.status}: {run.note}"
    if run.status != "finished":
        return f"{run.status}: {run.error}" if run.error else run.status
    if run.range_test:
        return f"suggested lr {number(run.metrics.suggested_lr, 'g')}"
    return f"val NLL {run.val_nll:.3f} in {run.seconds:.1f} s"


def _in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@lru_cache(maxsize=1)
def _notebook_line(sweep_started: float) -> Any:
    """Return one line of a cell's output, which all the batches of a sweep write over."""
    return sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)
