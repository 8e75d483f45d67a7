"""How `timeout` ends a worker process, whatever its code is doing.

Python cannot stop a thread, and a signal goes unheard in compiled code. faulthandler's timer needs
neither the interpreter nor the parent process, and it also tells where the code was.
"""

import faulthandler
import re
import time
from pathlib import Path

from lmexp.execution.events import Done, Event, Progress, Started
from lmexp.parts.blame import PartError
from lmexp.parts.source import path_in

# Loading a file may import libraries, which a very short timeout should not be charged for.
LEAST_LOADING_SECONDS = 10.0
SOONEST_SECONDS = 0.001
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


class TimedOut(PartError):
    """The user's code was ended, because it took longer than `timeout`."""


def loading_seconds(timeout: float) -> float:
    """Return the time that a run's files have to load, and to be checked."""
    return max(timeout, LEAST_LOADING_SECONDS)


class Alarm:
    """When it goes off, it writes each thread's stack to a file, and ends this process."""

    def __init__(self, stacks: Path) -> None:
        self._file = stacks.open("w")

    def set(self, seconds: float) -> None:
        seconds = max(seconds, SOONEST_SECONDS)
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._file)

    def close(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._file.close()


class TaskTimer:
    """It keeps the alarm at the moment when a task will have run past its timeout.

    The runs of a stack pool their time. So that a hang does not wait for all of that, they also
    have to make progress within each timeout.
    """

    def __init__(self, alarm: Alarm, timeout: float) -> None:
        self._alarm = alarm
        self._timeout = timeout
        self._deadline = 0.0
        alarm.set(loading_seconds(timeout))

    def update(self, event: Event) -> None:
        now = time.monotonic()
        if isinstance(event, Started):
            self._deadline = now + len(event.jobs) * self._timeout - event.seconds
        if isinstance(event, Started | Progress):
            self._alarm.set(min(self._deadline - now, self._timeout))
        elif isinstance(event, Done):
            self._alarm.set(loading_seconds(self._timeout))


def explanation(stacks: str, timeout: float) -> str:
    """Say that a run timed out, and at which line of the user's files, if it was in one."""
    for name, line, function in _FRAME.findall(stacks):  # the innermost comes first
        path = path_in(name)
        if path:
            return f"it ran past timeout={timeout:g}, at {path}, line {line}, in {function}."
    return f"it ran past timeout={timeout:g}."
