"""How both commands start and stop."""

import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lmexp.errors import LmexpError
from lmexp.terminal import say, use_utf8


def _stop_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


def _watch(signals: socket.socket, farewell: str) -> None:
    """Every write to the store is atomic, so stopping at once loses nothing. A thread does it
    because the main one may be deep in a compiler or an import."""
    while (number := signals.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    try:
        show_cursor = "\x1b[?25h\n" * os.isatty(2)
        os.write(2, f"{show_cursor}Interrupted. {farewell}\n".encode())
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # other threads may complain as they fall
        _stop_children()
    finally:
        os._exit(128 + number)


@contextmanager
def command(farewell: str = "") -> Iterator[None]:
    """Answer Ctrl-C at once, and bad input with its message alone."""
    ours, signals = socket.socketpair()
    ours.setblocking(False)
    signal.set_wakeup_fd(ours.detach())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threading.Event().wait())  # until the watcher exits
    threading.Thread(target=_watch, args=(signals, farewell), daemon=True).start()
    use_utf8()
    # Each core gets a run of its own, and BLAS's idle threads would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make millions of lasting objects, not worth scanning often, nor at exit.
    gc.set_threshold(50_000)
    with exit_on_error():
        yield
    gc.freeze()


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except LmexpError as error:
        say(f"Error: {error}")
        _stop_children()
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(1)  # workers may still be inside a kernel
    except BrokenPipeError:  # as in `lmexp runs | head`
        os._exit(0)
