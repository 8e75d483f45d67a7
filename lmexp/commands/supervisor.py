"""A small program that stands between lmexp and a script, and lets no process outlive its run.

It ends the script when its standard input closes, which happens even if lmexp is killed outright.
It imports nothing of lmexp, so that it starts at once. Its arguments are the folder that holds
psutil, and then the command.
"""

import os
import signal
import sys
import threading
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
CANNOT_START = 127  # as in a shell
BY_SIGNAL = 128


def main(psutil_folder: str, *command: str) -> int:
    _adopt_orphans()
    try:
        script = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigdef=[signal.SIGPIPE],
        )
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}.")
        return CANNOT_START
    signal.signal(signal.SIGTERM, lambda *_: _kill_group(script))
    threading.Thread(target=_end_with_lmexp, args=[script], daemon=True).start()
    _, status = os.waitpid(script, 0)
    _kill_group(script)
    _kill_the_rest(psutil_folder)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else BY_SIGNAL - code


def _adopt_orphans() -> None:
    """Have Linux hand over the processes that leave the script's group, as torchrun's do."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _end_with_lmexp(script: int) -> None:
    os.read(0, 1)
    _kill_group(script)


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _kill_the_rest(psutil_folder: str) -> None:
    sys.path.append(psutil_folder)
    with suppress(ChildProcessError):  # which says that none is left
        while True:
            ended, _ = os.waitpid(-1, os.WNOHANG)
            if ended:
                continue
            import psutil

            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
            os.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
