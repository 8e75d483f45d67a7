"""The terminal: text, tables and errors, and how a command starts and stops. Data goes to stdout,
and the rest to stderr."""

import gc
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import cache
from typing import NoReturn

from rich.cells import cell_len


class LmexpError(Exception):
    """Bad input or a bad environment. The message names the cause and the fix."""


def unknown(kind: str, name: str, known: Iterable[str], every: bool = False) -> LmexpError:
    options = sorted(known)
    close = get_close_matches(name, options, n=3, cutoff=0.45)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    choices = f" Choose from: {', '.join(options)}." if every or not close else ""
    return LmexpError(f"Unknown {kind} '{name}'.{guess}{choices}")


@contextmanager
def writing(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LmexpError(f"Cannot write {place}: {error.strerror}. Choose another.") from error


_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_PLAIN = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z/][\w./@-]*", re.ASCII | re.IGNORECASE)


def printable(text: str) -> str:
    """Spell out control characters, so that a word list cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@cache
def say_once(text: str) -> None:
    """For a remark that each batch of a sweep would repeat."""
    say(text)


def show(text: str = "") -> None:
    print(printable(text))


def literal(value: object) -> str:
    """A setting's value as it is typed on the command line."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def label(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={literal(value)}" for key, value in values.items())


def number(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Iterable[object], last: str = "and") -> str:
    *others, final = map(literal, items)
    return f"{', '.join(others)} {last} {final}" if others else final


def override(key: str, value: object) -> str:
    """key=value, quoted where Hydra's grammar would read the value as something else."""
    if isinstance(value, str) and not _PLAIN.fullmatch(value):
        escaped = re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + m[2].replace("'", "\\'"), value)
        return f"{key}='{escaped}'"
    return f"{key}={literal(value)}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns, never cut to fit. Rich's own table takes a millisecond a row."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    columns = []
    for cells in zip(*lines, strict=True):
        if any(cells[1:]):
            width = max(map(cell_len, cells))
            numeric = all(re.fullmatch(r"[-+\d.,e ±]*", cell) for cell in cells[1:])
            gaps = [" " * (width - cell_len(cell)) for cell in cells]
            padded = [g + c if numeric else c + g for c, g in zip(cells, gaps, strict=True)]
            columns.append([padded[0], "─" * width, *padded[1:]])
    print("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))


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
    try:
        yield
        sys.stdout.flush()
    except LmexpError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        say("Error: out of memory. Use fewer words, a smaller model or fewer workers.")
        sys.exit(1)
    except BrokenPipeError:  # as in `lmexp runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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
