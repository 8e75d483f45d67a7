"""Under a timeout, the user's code is tried in another process before this one executes it.

A command loads each file and tries each model before any run starts. A hang there could not be
ended without ending the command, which would then neither record it nor revert the edit.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

from lmexp.data.splits import load
from lmexp.execution.worker_process import WorkerProcess
from lmexp.parts import finding
from lmexp.parts.part import Part
from lmexp.settings.spec import DataSpec, RunSpec
from lmexp.training import dispatch
from lmexp.training.rehearsal import shortened


class Precheck:
    """Its methods raise TimedOut for a hang. Other faults are left for the command to meet."""

    def __init__(self) -> None:
        self._process: WorkerProcess | None = None
        self._passed: set[Hashable] = set()

    def of_file(self, kind: str, name: str, timeout: float | None) -> None:
        path = finding.files(kind).get(name)
        if timeout and path and not path.is_absolute():  # which makes it the user's
            self._try((kind, name), partial(_load_file, kind, name), [], timeout)

    def of_run(self, spec: RunSpec, timeout: float | None) -> None:
        if timeout and any(not part.source.bundled for part in spec.parts):
            self._try(shortened(spec), partial(_validate, spec), [spec.data], timeout)

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None
        self._passed.clear()

    def _try(
        self, key: Hashable, check: Callable[[], None], words: list[DataSpec], timeout: float
    ) -> None:
        if key in self._passed:
            return
        if self._process is None or self._process.broken:
            self._process = WorkerProcess(timeout)
        self._process.call(check, words)
        self._passed.add(key)


precheck = Precheck()  # each command closes it as it ends


def _load_file(kind: str, name: str) -> None:
    with suppress(Exception):
        Part(kind, finding.find(kind, name)).defaults()


def _validate(spec: RunSpec) -> None:
    with suppress(Exception):
        dispatch.validate(spec, load(spec.data))
