"""Run `python -m MODULE`, and measure what it used."""

import gc
import io
import logging
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple

import psutil

MEMORY_INTERVAL = 0.02  # seconds between two looks at the memory


class Usage(NamedTuple):
    status: int
    output: str
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak, summed over the process and its children; 0 if it was not watched


def as_process(
    module: str, arguments: list[str], memory: bool, environment: Mapping[str, str]
) -> Usage:
    """Start a new Python. Watching its memory takes some CPU, so that is optional."""
    command = [sys.executable, "-m", module, *arguments]
    variables = {**os.environ, **environment}
    ended = threading.Event()
    began = time.perf_counter()
    with (
        psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables
        ) as child,
        ThreadPoolExecutor(1) as watcher,
    ):
        peak = watcher.submit(_peak_megabytes, child, ended) if memory else None
        try:
            output = child.stdout.read().decode()
            _, wait_status, resources = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - began
        finally:
            ended.set()
    return Usage(
        status=os.waitstatus_to_exitcode(wait_status),
        output=output,
        seconds=seconds,
        cpu_seconds=resources.ru_utime + resources.ru_stime,
        megabytes=peak.result() if peak else 0.0,
    )


def _peak_megabytes(process: psutil.Process, ended: threading.Event) -> float:
    peak = 0
    while not ended.wait(MEMORY_INTERVAL):
        with suppress(psutil.Error):  # one of them has just ended
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(relative.memory_info().rss for relative in family))
    return peak / 1e6


def in_this_process(module: str, arguments: list[str]) -> Usage:
    """Run the module here, which saves the seconds that a new Python spends on its imports."""
    printed = io.BytesIO()
    stream = io.TextIOWrapper(printed, encoding="utf-8", write_through=True)
    status = 0
    began = time.perf_counter()
    cpu_began = time.process_time()
    with _restoring_globals(), redirect_stdout(stream), redirect_stderr(stream):
        sys.argv = [module, *arguments]
        try:
            runpy.run_module(module, run_name="__main__")
        except SystemExit as end:
            status = end.code or 0
    return Usage(
        status=status,
        output=printed.getvalue().decode(),
        seconds=time.perf_counter() - began,
        cpu_seconds=time.process_time() - cpu_began,
        megabytes=psutil.Process().memory_info().rss / 1e6,
    )


@contextmanager
def _restoring_globals() -> Iterator[None]:
    """Undo what a command does to a process that it believes to be its own."""
    argv = sys.argv
    signal_handlers = {kind: signal.getsignal(kind) for kind in (signal.SIGINT, signal.SIGTERM)}
    log_handlers = logging.root.handlers.copy()
    log_level = logging.root.level
    try:
        yield
    finally:
        sys.argv = argv
        for kind, handler in signal_handlers.items():
            signal.signal(kind, handler)
        logging.root.handlers = log_handlers
        logging.root.setLevel(log_level)
        gc.unfreeze()
