"""The error that users see without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class LmexpError(Exception):
    """Bad input or a bad environment. The message names the cause and the fix."""


def unknown(kind: str, name: str, known: Iterable[str]) -> LmexpError:
    options = sorted(known)
    close = get_close_matches(name, options, n=3, cutoff=0.45)
    if close:
        return LmexpError(f"Unknown {kind} '{name}'. Did you mean {' or '.join(close)}?")
    return LmexpError(f"Unknown {kind} '{name}'. Choose from: {', '.join(options)}.")
