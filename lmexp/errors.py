"""The error that a user sees as a message, with no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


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
