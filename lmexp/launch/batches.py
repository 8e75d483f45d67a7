"""One batch of a plan: skip what the store has, train the rest, and mirror both to wandb."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lmexp.errors import LmexpError
from lmexp.execution.jobs import Job
from lmexp.execution.runner import Runner
from lmexp.execution.tasks import Done, Event
from lmexp.launch.plan import Plan
from lmexp.launch.progress import Display
from lmexp.store.records import Run
from lmexp.terminal import counted, say, show
from lmexp.tracking.mirror import Mirror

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
