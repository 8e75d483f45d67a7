"""How the process of a command starts, and how it ends on an error or a signal."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from lmexp.errors import LmexpError
from lmexp.pipes import outliving_readers
from lmexp.terminal import say

# Imports make millions of lasting objects, not worth scanning often, nor at exit.
GC_THRESHOLD = 50_000


@contextmanager
def command(farewell: str = "") -> Iterator[None]:
    """Answer Ctrl-C at once, and bad input with its message alone."""
    signals: list[int] = []

    def interrupt(number: int, _: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Each core gets a run of its own, and BLAS's idle threads would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(GC_THRESHOLD)
    with outliving_readers():
        try:
            yield
        except LmexpError as error:
            say(f"Error: {error}")
            sys.exit(1)
        except MemoryError:
            say("Error: out of memory. Use fewer words, a smaller model or fewer workers.")
            sys.exit(1)
        finally:
            if signals:  # whatever a library made of the KeyboardInterrupt
                _leave(128 + signals[0], farewell)
            gc.freeze()


def _leave(status: int, farewell: str) -> NoReturn:
    """Python would wait for a thread that is deep in the compiler. Every write to the store is
    atomic, so leaving without it loses nothing."""
    try:
        say(f"Interrupted. {farewell}")
        with suppress(OSError):
            sys.stdout.flush()
        import psutil

        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    finally:
        os._exit(status)
