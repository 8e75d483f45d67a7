"""Watch what a part's code really reads, and refuse whatever a run's id does not cover.

A part is a user's model, optimizer, schedule or loss. The variables and paths that its file reads
as it is imported are recorded for the id. The id is fixed before a run trains, so any other read is
refused. So are the contents of a data file, and whatever another program or a connection would
give, because a run could not keep a copy of them.

Python announces most reads to an audit hook. The few functions that it does not announce are
replaced with ones that do, for as long as a part's code is running.
"""

import importlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from lmexp.errors import LmexpError
from lmexp.parts.installed import is_installed
from lmexp.parts.reads import Read, Target
from lmexp.parts.source import Source, path_in

NO_DATA = (
    "A run cannot keep a data file, so an edit to it would go unnoticed. Put its numbers in a "
    ".py file, and import that with a plain import statement."
)
LOG_NAME = "__lmexp_reads__"  # a part's code finds its ReadLog among its builtins by this name

# These open files of their own on a part's behalf, such as a compiler's cache.
_MAY_OPEN_FILES = (
    "lmexp.parts",
    "lmexp.models",
    "lmexp.training",
    "linecache",
    "numba",
    "torch._dynamo",
    "torch._inductor",
    "zoneinfo",
)
# These look at the machine in order to import, compile or print, which changes no result.
_MAY_LOOK_AROUND = (
    *_MAY_OPEN_FILES,
    *("torch", "importlib", "ctypes", "platform", "tempfile"),
    *("inspect", "traceback", "warnings", "logging", "rich", "tqdm", "IPython", "ipykernel"),
)
# These look at a path only to create it or to spell it out.
_PATH_FUNCTIONS = ("makedirs", "Path.mkdir", "Path.resolve", "realpath")
_HARDWARE_FOLDERS = ("/dev", "/proc", "/sys")


class RefusedRead(LmexpError):
    """A part has read something that a run's id does not cover."""


@dataclass
class ReadLog:
    """What one execution of a source may read. While `recording`, it may read anything."""

    source: Source
    recording: bool = False
    recorded: set[Read] = field(default_factory=set)

    @property
    def is_for_training(self) -> bool:
        """Whether the source is executed in order to train, or to record its reads for that.

        Otherwise it is a stored model that only samples or scores. That may read more freely,
        because it is checked against its stored scores.
        """
        return self.recording or self.source.reads is not None

    def refuse(self, message: str) -> NoReturn:
        """Stop the read. If the part catches the error, `reads_checked` raises it again."""
        refusal = RefusedRead(message)
        if self.is_for_training and _thread.refusal is None:
            _thread.refusal = refusal
        raise refusal


class _Reader(NamedTuple):
    """The line of a part that has made a read."""

    log: ReadLog
    place: str  # as a message starts with it: "models/m.py, line 3,"


class _ThreadState(threading.local):
    checking = False  # while it is set, reads are the check's own and are not checked
    refusal: RefusedRead | None = None  # the first, in case the part catches it


_thread = _ThreadState()


def _find_reader(exempt: tuple[str, ...]) -> _Reader | None:
    """Find the part's line that led here, unless it did so through one of the exempt modules."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        path = path_in(frame.f_code.co_filename)
        if path and LOG_NAME in frame.f_builtins:
            return _Reader(frame.f_builtins[LOG_NAME], f"{path}, line {line},")
        if _is_exempt(frame, exempt):
            return None
    return None


def _is_exempt(frame: FrameType, exempt: tuple[str, ...]) -> bool:
    module = str(frame.f_globals.get("__name__"))
    if module == __name__:
        return False
    if frame.f_code.co_qualname in _PATH_FUNCTIONS:
        return True
    return any(module == name or module.startswith(f"{name}.") for name in exempt)


def _check(reader: _Reader, read: Read) -> None:
    """Record the read, or refuse it unless it was recorded and still finds the same."""
    log = reader.log
    if log.recording:
        log.recorded.add(read)
        return
    if log.source.reads is None:  # a stored model, which is not trained
        return
    if read not in log.source.reads:
        log.refuse(
            f"{reader.place} looks at {read.key} after the file was imported, so a change to it "
            "would go unnoticed. Look at it at the top of the file, or make it a setting."
        )
    if read.value() != dict(log.source.environment).get(read.key):
        log.refuse(
            f"{reader.place} looks at {read.key}, which has changed since the command began. "
            "Run the command again."
        )


def _belongs_to_the_machine(path: str) -> bool:
    if any(Path(path).is_relative_to(folder) for folder in _HARDWARE_FOLDERS):
        return True
    return is_installed(path)


def _on_variable(_: object, name: str | bytes) -> None:
    if reader := _find_reader(_MAY_LOOK_AROUND):
        _check(reader, Read(Target.VARIABLE, os.fsdecode(name)))


def _on_all_variables(_: object) -> None:
    reader = _find_reader(_MAY_LOOK_AROUND)
    if reader and reader.log.is_for_training:
        reader.log.refuse(
            f"{reader.place} goes through all the environment variables, which differ from one "
            "command to the next. Look up those that it needs by name."
        )


def _on_path(target: Target, path: Any, *_: object, **__: object) -> None:
    reader = _find_reader(_MAY_LOOK_AROUND)
    if not reader or isinstance(path, int):  # a number is a file that is open already
        return
    path = os.fsdecode(path or ".")
    if not _belongs_to_the_machine(path):
        _check(reader, Read.at(target, path))


def _on_open(path: Any, _: object, flags: int) -> None:
    if isinstance(path, int) or flags & (os.O_WRONLY | os.O_TRUNC):
        return
    reader = _find_reader(_MAY_OPEN_FILES)
    if not reader:
        return
    path = os.fsdecode(path)
    if not os.path.isfile(path):  # noqa: PTH113 (which never raises)
        _on_path(Target.PATH, path)  # the file may appear later
    elif not _belongs_to_the_machine(path):
        reader.log.refuse(f"{reader.place} reads {path}. {NO_DATA}")


def _on_import_module(name: str, *_: object, **__: object) -> None:
    """Count the import as opening its file, which Python skips if it has the module already."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file:
        _on_open(file, None, os.O_RDONLY)


def _on_outside_call(action: str, *_: object) -> None:
    reader = _find_reader(_MAY_LOOK_AROUND)
    if reader and reader.log.is_for_training:
        reader.log.refuse(
            f"{reader.place} {action}, and a change in what it gets from there would go "
            "unnoticed. Put the values in a .py file, or make them settings."
        )


_AUDIT_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.listdir": partial(_on_path, Target.LISTING),
    "os.scandir": partial(_on_path, Target.LISTING),
    "os.posix_spawn": partial(_on_outside_call, "starts a program"),
    "os.system": partial(_on_outside_call, "starts a program"),
    "subprocess.Popen": partial(_on_outside_call, "starts a program"),
    "socket.connect": partial(_on_outside_call, "opens a connection"),
    "sqlite3.connect": partial(_on_outside_call, "opens a database"),
}
# Each is an object, the name of its function, and the check of a call of that function.
_UNAUDITED: list[tuple[Any, str, Callable[..., None]]] = [
    (os._Environ, "__getitem__", _on_variable),
    (os._Environ, "__iter__", _on_all_variables),
    (os, "stat", partial(_on_path, Target.PATH)),
    (os, "lstat", partial(_on_path, Target.PATH)),
    (os, "access", partial(_on_path, Target.PATH)),
    (importlib, "import_module", _on_import_module),
]


def _run_check(check: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if _thread.checking or not _hooks.open_blocks:
        return
    _thread.checking = True
    try:
        check(*args, **kwargs)
    finally:
        _thread.checking = False


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDIT_EVENTS:
        _run_check(_AUDIT_EVENTS[event], *arguments)


def _with_check(function: Callable[..., Any], check: Callable[..., None]) -> Callable[..., Any]:
    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        _run_check(check, *args, **kwargs)
        return function(*args, **kwargs)

    # shutil asks these sets which arguments a function of os takes.
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if function in functions:
            functions.add(checked)
    return checked


class _Replacement(NamedTuple):
    owner: Any
    name: str
    original: Callable[..., Any]
    checked: Callable[..., Any]


class _Hooks:
    """The replacements are in place while any thread is inside a `reads_checked` block."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.open_blocks = 0  # the `reads_checked` blocks that any thread is inside
        self.replacements: list[_Replacement] = []

    def prepare(self) -> None:
        with self.lock:
            if self.replacements:
                return
            for owner, name, check in _UNAUDITED:
                original = getattr(owner, name)
                checked = _with_check(original, check)
                self.replacements.append(_Replacement(owner, name, original, checked))
            # Python cannot remove an audit hook, so this one does nothing outside a block.
            sys.addaudithook(_on_audit_event)

    def enter(self) -> None:
        with self.lock:
            self.open_blocks += 1
            if self.open_blocks == 1:
                for replacement in self.replacements:
                    setattr(replacement.owner, replacement.name, replacement.checked)

    def leave(self) -> None:
        with self.lock:
            self.open_blocks -= 1
            if self.open_blocks == 0:
                for replacement in self.replacements:
                    setattr(replacement.owner, replacement.name, replacement.original)


_hooks = _Hooks()


def prepare() -> None:
    """Install the hooks before a user's file runs. A process that runs none is left alone."""
    _hooks.prepare()


@contextmanager
def reads_checked() -> Iterator[None]:
    """Check the reads of any part's code in this block, and raise a refusal that it has caught."""
    if not _hooks.replacements:
        yield
        return
    _hooks.enter()
    try:
        yield
    except (Exception, SystemExit):
        if _thread.refusal is None:  # otherwise the refusal is the cause, and is raised below
            raise
    finally:
        refusal = _thread.refusal
        _thread.refusal = None
        _hooks.leave()
    if refusal:
        raise refusal
