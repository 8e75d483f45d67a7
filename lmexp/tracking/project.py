"""Read the runs of a project on wandb's server. project_client.py does the talking."""

import json
import os
import re
import subprocess
import sys
import tempfile
from typing import Any

from lmexp.errors import LmexpError
from lmexp.terminal import say
from lmexp.tracking.logged import History, LoggedRun

SCHEME = "wandb://"


class Project:
    def __init__(self, address: str) -> None:
        if not re.fullmatch(rf"{SCHEME}[^/]+/[^/]+/?", address):
            raise LmexpError(f"{address} names no project. Write it as {SCHEME}ENTITY/PROJECT.")
        self.address = address
        self.path = address.removeprefix(SCHEME).rstrip("/")

    def runs(self) -> list[LoggedRun]:
        return [LoggedRun(**run) for run in self._ask(want="runs")]

    def histories(self, runs: list[LoggedRun], metric: str) -> list[History]:
        answers = self._ask(want="histories", ids=[run.id for run in runs], metric=metric)
        return [History(*answer) for answer in answers]

    def _ask(self, **request: Any) -> Any:
        """Start the client, pass on its progress, and return its answer."""
        command = [sys.executable, "-P", "-m", "lmexp.tracking.project_client"]
        command.append(json.dumps(request | {"path": self.path}))
        last: dict[str, Any] = {}
        with (
            tempfile.TemporaryDirectory(prefix="lmexp", ignore_cleanup_errors=True) as scratch,
            subprocess.Popen(
                command,
                env=_environment(scratch),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as client,
        ):
            assert client.stdout
            for line in client.stdout:
                last = json.loads(line)
                if "progress" not in last:
                    break
                say(last["progress"])
        if "answer" not in last:
            problem = last.get("error", "wandb's client stopped")
            raise LmexpError(
                f"Cannot read {self.address}: {problem}. Check the entity, the project's name, "
                "and that `wandb login` gives you access to it."
            )
        return last["answer"]


def _environment(scratch: str) -> dict[str, str]:
    environment = {"WANDB_ERROR_REPORTING": "false", **os.environ}
    environment |= {"WANDB_SILENT": "true", "TMPDIR": scratch}
    # The mode says where runs are logged, and to name a project is to ask for its server.
    environment["WANDB_MODE"] = "online"
    environment.pop("WANDB_SERVICE", None)  # a service that the caller started is not ours to use
    return environment
