"""One process of a script, and what it prints."""

import os
import re
import selectors
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from lmexp.commands import supervisor
from lmexp.commands.readings import LONGEST_LINE, Readings

LOG_END_BYTES = 250_000  # a longer log keeps this much of its start, and of its end
NOT_THE_SCRIPTS_DOING = (
    supervisor.CANNOT_START,
    supervisor.BY_SIGNAL + 9,  # SIGKILL, as when memory runs out
    supervisor.BY_SIGNAL + signal.SIGTERM,
)
_LINE_END = re.compile(rb"[\r\n]")


class ScriptProcess:
    """Both of its streams are read as one, with no shell in between."""

    def __init__(
        self, arguments: Sequence[str], folder: Path, variables: Mapping[str, str]
    ) -> None:
        self.readings = Readings()
        self._start = bytearray()
        self._end = bytearray()
        self._is_cut = False
        self._unfinished_line = b""
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, _psutil_folder(), *arguments],
            cwd=folder,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is for lmexp, which then ends the script
        )
        assert self._process.stdout
        self._pipe = self._process.stdout
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._pipe, selectors.EVENT_READ)

    def read(self, seconds: float) -> bool:
        """Wait this long at most for more output. Return False once there can be none."""
        if not self._selector.select(seconds):
            return self._process.poll() is None
        chunk = os.read(self._pipe.fileno(), 2**16)
        self._add_to_log(chunk)
        *lines, rest = _LINE_END.split(self._unfinished_line + (chunk or b"\n"))
        self._unfinished_line = rest[-LONGEST_LINE:]
        for line in lines:
            self.readings.add_line(line.decode(errors="replace"))
        return bool(chunk)

    def end(self) -> int:
        """End the script and all that it has started, if it still runs, and return its status."""
        assert self._process.stdin
        self._process.stdin.close()
        status = self._process.wait()
        self._selector.close()
        self._pipe.close()
        return status

    @property
    def log(self) -> bytes:
        if not self._is_cut:
            return bytes(self._start + self._end)
        # Whole lines only, since half of a secret would not be recognised.
        start = self._start.rpartition(b"\n")[0]
        end = _LINE_END.split(bytes(self._end), maxsplit=1)[-1]
        return bytes(start + b"\n[...]\n" + end)

    def _add_to_log(self, chunk: bytes) -> None:
        if len(self._start) < LOG_END_BYTES:
            self._start += chunk
            return
        self._end += chunk
        if len(self._end) > LOG_END_BYTES:
            del self._end[:-LOG_END_BYTES]
            self._is_cut = True


def ending_of(status: int) -> str:
    """Say how a script ended, if that was not with status 0."""
    number = status - supervisor.BY_SIGNAL
    if number in set(signal.Signals):
        return f"it was ended by {signal.Signals(number).name}"
    return f"it exited with status {status}"


def _psutil_folder() -> str:
    package = find_spec("psutil")
    assert package and package.origin
    return str(Path(package.origin).parent.parent)
