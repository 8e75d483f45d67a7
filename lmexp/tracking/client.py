"""The process that talks to wandb. It reads orders on stdin, and replies on stdout.

It is a process of its own so that nothing wandb does, or waits for, can hold up training.
"""

import os
import pickle
import signal
import sys
import threading
from typing import IO

import wandb
from wandb.sdk.lib import wbauth

from lmexp.errors import LmexpError
from lmexp.store import Store
from lmexp.tracking.messages import Connected, Failed, Reply, Working, read_messages
from lmexp.tracking.modes import Mode, mode_named
from lmexp.tracking.uploader import Uploader

ORPHAN_SECONDS = 10  # for ending the runs that lmexp has left open


class _Replies:
    """The pipe back to lmexp. Any thread may write to it, and the API key never passes."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.api_key: str | None = None
        self._pipe = pipe
        self._lock = threading.Lock()

    def send(self, reply: Reply) -> None:
        if isinstance(reply, Failed) and self.api_key:
            reply = Failed(reply.reason.replace(self.api_key, "(API key)"))
        with self._lock:
            self._pipe.write(pickle.dumps(reply))
            self._pipe.flush()


def serve(store_folder: str, asked_mode: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for everyone.
    replies = _Replies(sys.stdout.buffer)
    sys.stdout = sys.stderr  # What wandb prints must not get among the replies.
    try:
        mode = _connect(Mode(asked_mode), replies)
        replies.send(Connected(mode))
        if mode is not Mode.DISABLED:
            uploader = Uploader(Store(store_folder), mode is Mode.ONLINE, replies.send)
            _follow_orders(uploader, replies)
    except Exception as error:
        replies.send(Failed.by(error))
    finally:
        os._exit(0)  # wandb's exit hooks would wait for a server that has failed.


def _connect(asked_mode: Mode, replies: _Replies) -> Mode:
    """Return the mode that wandb's settings give, which without credentials cannot be online."""
    settings = wandb.setup().settings
    mode = mode_named(settings.mode)
    if mode is not Mode.ONLINE:
        return mode
    login = wbauth.authenticate_session(
        host=settings.base_url, source="lmexp", prompt=False, verify=False
    )
    if login:
        replies.api_key = getattr(login, "api_key", None)  # An identity token has none.
        return Mode.ONLINE
    if asked_mode is Mode.ONLINE:
        raise LmexpError("you are not logged in; run `wandb login`")
    return Mode.OFFLINE


def _follow_orders(uploader: Uploader, replies: _Replies) -> None:
    for order in read_messages(sys.stdin.buffer):
        uploader.follow(order)
        replies.send(Working())
    # lmexp is done or was killed, so whatever is still open did not finish.
    threading.Timer(ORPHAN_SECONDS, os._exit, [1]).start()
    uploader.abandon_open_runs()
    wandb.teardown()
