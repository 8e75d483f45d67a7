"""Errors in a user's code."""

import linecache
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING

from lmexp.errors import LmexpError

if TYPE_CHECKING:
    from lmexp.parts.source import Source
_OWN_FRAME = re.compile(r"<(.+) [0-9a-f]{16}>")


class PartError(LmexpError):
    """This run's own code or settings are at fault, so a sweep's other runs may still be sound."""


@contextmanager
def blamed(source: "Source", doing: str = "") -> Iterator[None]:
    """Turn an exception into a message with the user's lines and none of lmexp's or torch's.
    The reading commands run on the main thread, and their output is not the part's to print to."""
    reading = threading.current_thread() is threading.main_thread()
    try:
        with redirect_stdout(sys.stderr) if reading else nullcontext():
            yield
    except LmexpError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno, f", in {frame.name}") for frame in frames]
        text = str(error)
        if isinstance(error, SyntaxError):
            places, text = [(str(error.filename), error.lineno, "")], error.msg
        lines = []
        for filename, number, where in places:
            if own := _OWN_FRAME.fullmatch(filename):
                code = linecache.getline(filename, number or 0).strip()
                lines.append(f"  {own[1]}, line {number}{where}\n    {code}")
        opening = f"{source.path} raised {type(error).__name__}{doing}: {text}"
        raise PartError("\n".join([opening, *lines[-8:]])) from error
