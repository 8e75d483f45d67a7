"""lmexp's own executor, which trains on this machine's cores."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from lmexp import machine
from lmexp.execution.events import GIVE_WAY, STOP, Done, Emit, Event, Orders, Planned, Waiting
from lmexp.execution.executor import Assignment
from lmexp.execution.jobs import TrainingJob, training_jobs
from lmexp.execution.tasks import Task, plan
from lmexp.execution.work import Work
from lmexp.execution.worker_process import POLL_SECONDS, WorkerProcess
from lmexp.parts.blame import PartError
from lmexp.settings.options import Options
from lmexp.store import Run
from lmexp.training.rehearsal import shortened

PROCESS_START_SECONDS = 1.5  # most of which it spends on importing torch
PROCESS_WORTH_SECONDS = 8.0  # of training
GRACE_SECONDS = 0.7  # for the runs under way to save their checkpoints
RETRY_SECONDS = 0.05  # before a worker asks again for a run that another process holds
THREAD_NAME = "lmexp-worker"
GPU_LANE = -1  # under a timeout, the lanes share one process for the GPU
T = TypeVar("T")


def worker_count(options: Options) -> int:
    """Return how many runs may train at a time."""
    if isinstance(options.workers, int):
        return options.workers
    return machine.cores()


def any_is_stuck() -> bool:
    """Say whether a closed executor's thread is still in a run's code, and so may never end."""
    threads = [thread for thread in threading.enumerate() if thread.name.startswith(THREAD_NAME)]
    deadline = time.monotonic() + GRACE_SECONDS
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return any(thread.is_alive() for thread in threads)


def _needs_process(task: Task) -> bool:
    """Say whether the task would hold the GIL. Fused runs and a GPU's tasks do well on threads."""
    return task.engine != "fused" and task.device == "cpu"


@dataclass(frozen=True)
class Lane:
    """How one worker serves a batch."""

    number: int
    has_process: bool  # whether it sends torch's runs to a process of its own
    waits_for_process: bool  # whether it leaves the work to others while that process starts


class Workers:
    """Its threads and processes serve one batch after another, until it is closed.

    All the work is on them, so that the caller's thread can always take a Ctrl-C.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._count = worker_count(options)
        self._threads = ThreadPoolExecutor(self._count, THREAD_NAME)
        self._processes: dict[int, WorkerProcess] = {}  # by lane
        self._torch_seconds = 0.0  # estimated, over all the batches so far
        self._news: SimpleQueue[Event | Future[Any]] = SimpleQueue()
        self._under_way: set[Future[Any]] = set()
        self._stopping = threading.Event()
        self._gpu = threading.Lock()

    def run(self, assignment: Assignment, emit: Emit) -> list[Run]:
        # Planning may compile kernels or try a stack, so it too goes on a thread.
        jobs = training_jobs(assignment.jobs)
        planning = self._submit(partial(self._plan, jobs))
        self._relay_events(emit)
        tasks = planning.result()
        seconds = {job.id: task.seconds / len(task.jobs) for task in tasks for job in task.jobs}
        emit(Planned(seconds))

        queue = deque(self._work(task, assignment) for task in tasks)
        lanes = self._lanes(tasks)
        if assignment.sweep.kind.is_search:
            self._start_a_process_early()
        for lane in lanes:
            self._submit(partial(self._serve, lane, queue))
        return self._relay_events(emit)

    def close(self) -> None:
        self._stopping.set()
        wait(self._under_way, GRACE_SECONDS)
        self._threads.shutdown(wait=False)
        while self._processes:
            _, process = self._processes.popitem()
            process.close()

    def _plan(self, jobs: list[TrainingJob]) -> list[Task]:
        """Trying a stack executes the user's code, so under a timeout a process does that."""
        has_files = any(job.spec.parts for job in jobs)
        planning = partial(plan, jobs, self._count, self._head_start())
        if not (self._options.timeout and has_files):
            return planning()
        words = list({job.spec.data for job in jobs})
        configurations = {shortened(job.spec) for job in jobs}
        try:
            return self._process(0).call(planning, words, checks=len(configurations))
        except PartError:  # the code has hung, or has killed its process
            if any(job.spec.engine == "stacked" for job in jobs):
                raise
        # Each run trains alone, so that only those at fault fail.
        return planning(may_stack=False)

    def _head_start(self) -> float:
        """Estimate how long the first lane trains stacks here before the others' processes can."""
        if self._options.timeout:  # it then needs a process too
            return 0
        return max(0, PROCESS_START_SECONDS - self._torch_seconds)

    def _work(self, task: Task, assignment: Assignment) -> Work:
        sweep = assignment.sweep
        labels = {job.id: sweep.label(job.id) for job in task.jobs}
        return Work(task, self._options, sweep.id, labels, assignment.turn_seconds)

    def _lanes(self, tasks: list[Task]) -> list[Lane]:
        """Decide how many workers the batch gets, and whether processes would repay their start."""
        largest = max(task.memory for task in tasks)
        fit_in_memory = machine.free_memory() // (largest + 1)
        count = max(1, min(self._count, len(tasks), fit_in_memory))
        if self._options.timeout:  # only a process can be ended
            on_cpu = any(task.device == "cpu" for task in tasks)
            return [Lane(n, has_process=on_cpu, waits_for_process=False) for n in range(count)]
        self._torch_seconds += sum(task.seconds for task in tasks if _needs_process(task))
        if all(task.engine == "stacked" for task in tasks):
            # The first lane trains here while the others' processes start, so they cost no waiting.
            worth_it = self._torch_seconds > PROCESS_START_SECONDS
            return [Lane(n, worth_it and n > 0, waits_for_process=True) for n in range(count)]
        worth_it = count > 1 and self._torch_seconds > PROCESS_WORTH_SECONDS
        return [Lane(n, worth_it, waits_for_process=False) for n in range(count)]

    def _start_a_process_early(self) -> None:
        """A search begins with lone runs, so an idle core can get ready for its larger batches."""
        if self._count > 1 and self._torch_seconds > PROCESS_START_SECONDS / 4:
            self._process(1)

    def _submit(self, function: Callable[[], T]) -> Future[T]:
        future = self._threads.submit(function)
        self._under_way.add(future)
        future.add_done_callback(self._news.put)
        return future

    def _relay_events(self, emit: Emit) -> list[Run]:
        """Pass on the threads' events until all have ended, and return the runs among them."""
        runs = []
        while self._under_way:
            try:
                news = self._news.get(timeout=0.1)  # Windows cannot interrupt an endless wait
            except Empty:
                if not all(future.done() for future in self._under_way):
                    emit(Waiting())
                continue
            if isinstance(news, Future):
                self._under_way.remove(news)
                news.result()  # which raises the thread's error, if it had one
                continue
            if isinstance(news, Done):
                runs.append(news.run)
            emit(news)
        return runs

    def _serve(self, lane: Lane, queue: deque[Work]) -> None:
        """Take work from the queue until it is empty. This runs on the lane's thread."""
        while queue and not self._stopping.is_set():
            process = self._process(lane.number) if lane.has_process else None
            if process and lane.waits_for_process:
                started = wait([process.ready], POLL_SECONDS).done
                if not started:
                    continue
            try:
                work = queue.popleft()
            except IndexError:  # another lane was quicker
                return
            turn_ends = time.monotonic() + work.turn_seconds
            left = self._carry_out(work, process, partial(self._orders, queue, turn_ends))
            for rest in left:
                # The finder cannot keep its place, so each turn must be longer than the last.
                queue.append(replace(rest, turn_seconds=2 * work.turn_seconds))
                time.sleep(RETRY_SECONDS)

    def _process(self, lane_number: int) -> WorkerProcess:
        """Return the lane's process, and start one if it is new or the last has died."""
        process = self._processes.get(lane_number)
        if process is None or process.broken:
            process = WorkerProcess(self._options.timeout)
            self._processes[lane_number] = process
        return process

    def _carry_out(self, work: Work, process: WorkerProcess | None, orders: Orders) -> list[Work]:
        timeout = self._options.timeout
        if work.task.device != "cpu":
            with self._gpu:
                if timeout:
                    return self._process(GPU_LANE).carry_out(work, self._news.put, orders)
                return work.carry_out(self._news.put, orders)
        if process and (timeout or _needs_process(work.task)):
            return process.carry_out(work, self._news.put, orders)
        return work.carry_out(self._news.put, orders)

    def _orders(self, queue: deque[Work], turn_ends: float) -> int:
        if self._stopping.is_set():
            return STOP
        if queue and time.monotonic() > turn_ends:
            return GIVE_WAY
        return self._count // max(1, len(self._under_way))
