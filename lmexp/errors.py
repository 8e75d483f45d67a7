"""The error that a user sees as a message, with no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class LmexpError(Exception):
    """Bad input or a bad environment. The message names the cause and the fix."""


def unknown(kind: str, name: str, known: Iterable[str], every: bool = False) -> LmexpError:
    """Return the error for a mistyped name.

    It suggests the closest known names, and lists them all if none is close or `every` is set.
    """
    choices = sorted(known)
    closest = get_close_matches(name, choices, n=3, cutoff=0.45)
    message = f"Unknown {kind} '{name}'."
    if closest:
        message += f" Did you mean {' or '.join(closest)}?"
    if every or not closest:
        message += f" Choose from: {', '.join(choices)}."
    return LmexpError(message)


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Turn a failure to write into an error that names the place."""
    try:
        yield
    except OSError as error:
        raise LmexpError(f"Cannot write {place}: {error.strerror}. Choose another.") from error
