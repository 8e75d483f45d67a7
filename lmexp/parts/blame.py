"""Turn what goes wrong in a part's code into a message that shows the user's own lines."""

import linecache
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout

from lmexp.errors import LmexpError
from lmexp.parts import watching
from lmexp.parts.source import Source, path_in

MOST_FRAMES = 8


class PartError(LmexpError):
    """This run's own code or settings are at fault, so a sweep's other runs may still be sound."""


@contextmanager
def blamed(source: Source, doing: str = "") -> Iterator[None]:
    """Run a part's code, and raise PartError if it fails or reads what a run's id cannot cover.

    `doing` is a phrase for the message, such as " in training".
    """
    try:
        with _prints_kept_from_output(), watching.reads_checked():
            yield
    except watching.RefusedRead as refusal:
        raise PartError(str(refusal)) from refusal
    except LmexpError:
        raise
    except (Exception, SystemExit) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        heading = f"{source.path} raised {type(error).__name__}{doing}: {reason}"
        frames = _user_frames(error)[-MOST_FRAMES:]
        raise PartError("\n".join([heading, *frames])) from error


def _prints_kept_from_output() -> AbstractContextManager[object]:
    """Send a part's prints to stderr, on the main thread only.

    The commands whose output is data, such as `lmexp sample`, run parts on the main thread.
    """
    if threading.current_thread() is threading.main_thread():
        return redirect_stdout(sys.stderr)
    return nullcontext()


def _user_frames(error: BaseException) -> list[str]:
    """Describe the frames of the error that are in a part's files, and not lmexp's or torch's."""
    if isinstance(error, SyntaxError):
        frames = [traceback.FrameSummary(str(error.filename), error.lineno, name="")]
    else:
        frames = traceback.extract_tb(error.__traceback__)
    descriptions = []
    for frame in frames:
        path = path_in(frame.filename)
        if path is None:
            continue
        function = f", in {frame.name}" if frame.name else ""
        code = linecache.getline(frame.filename, frame.lineno or 0).strip()
        descriptions.append(f"  {path}, line {frame.lineno}{function}\n    {code}")
    return descriptions
