"""Let a command carry on when the reader of its output has gone, as `head` does after ten lines."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _OutlivesReader:
    """A stream that drops what is written to it once its pipe is closed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except BrokenPipeError:
            self._drop_the_rest()
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            self._drop_the_rest()

    def _drop_the_rest(self) -> None:
        """Send it to the null device, where Python's own flush at exit cannot fail either."""
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, self._stream.fileno())
        os.close(null)


@contextmanager
def outliving_readers() -> Iterator[None]:
    """Keep a closed pipe from stopping the work, or from changing its exit status.

    Ending there with status 0 would call an unfinished sweep done, and any challenger crowned.
    """
    stdout: Any = _OutlivesReader(sys.stdout)
    stderr: Any = _OutlivesReader(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()
            stderr.flush()
