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
variables_set: set[str] = set()  # by lmexp for itself, and so not meant for a user's script

_signals_received: list[int] = []


@contextmanager
def command(farewell: str = "") -> Iterator[None]:
    """Run a command so that Ctrl-C ends it at once, and bad input with its message alone.

    `farewell` tells a user who has interrupted it what became of their work.
    """

    def interrupt(number: int, _: object) -> None:
        _signals_received.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    _prepare_process()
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
            # A library may have turned the KeyboardInterrupt into another error, or swallowed it.
            if _signals_received:
                exit_at_once(128 + _signals_received[0], f"Interrupted. {farewell}")
            gc.freeze()


def raise_if_interrupted() -> None:
    """Raise KeyboardInterrupt again, if a library has swallowed it or made another error of it."""
    if _signals_received:
        raise KeyboardInterrupt


def _prepare_process() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Each core gets a run of its own, and BLAS's idle threads would spin beside them.
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        variables_set.add("OPENBLAS_NUM_THREADS")
    gc.set_threshold(GC_THRESHOLD)


def exit_at_once(status: int, message: str = "") -> NoReturn:
    """Exit without waiting, as Python would, for a thread that is deep in the compiler or hangs.

    Every write to the store is atomic, so this loses nothing.
    """
    try:
        if message:
            say(message)
        with suppress(OSError):
            sys.stdout.flush()
        _kill_children()
    finally:
        os._exit(status)


def _kill_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # it has ended by itself
            child.kill()
