"""Find out what the server did with a run, which wandb itself does not tell its caller."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wandb

FIRST_TRY_SECONDS = 3
PAUSES = (0, 0.5, 1, 2, 4)  # in seconds. A server may count rows a moment after it takes them.

# wandb has no error types for these, only the server's words and the lines of its own log.
_DELETED = "previously created and deleted"
_LOST_DATA = re.compile("filestream: fatal|failed to (upload|log artifact)|RunFiles returned error")

_COUNT_ROWS = """query RunResumeStatus($project: String, $entity: String, $name: String!) {
    model(name: $project, entityName: $entity) {
        bucket(name: $name, missingOk: true) { historyLineCount }
    }
}"""


def start_unless_deleted(start: Callable[..., wandb.Run], wandb_id: str) -> wandb.Run | None:
    """Start a run, or return None if it was deleted on the server.

    The id of a deleted run can never be used again, and wandb would retry it for minutes. So the
    first try is short, and only another kind of failure gets wandb's usual patience.
    """
    try:
        return start(init_timeout=FIRST_TRY_SECONDS)
    except wandb.Error as error:
        wandb.setup().ensure_service().inform_finish(wandb_id)  # or the id would stay in use
        if _DELETED in str(error):
            return None
    return start()


def finish_and_confirm(api: wandb.Api, run: wandb.Run, exit_code: int, n_rows: int) -> None:
    """Finish a run, and raise unless the server has it. After a failed upload, wandb only warns."""
    log = Path(run.settings.log_internal)
    address = {"entity": run.entity, "project": run.project, "name": run.id}
    run.finish(exit_code=exit_code)
    if _LOST_DATA.search(log.read_text("utf-8", "replace")):
        raise wandb.Error("the server refused a run's data")
    for pause in PAUSES:
        time.sleep(pause)
        if _rows_on_server(api, address) >= n_rows:
            return
    raise wandb.Error("the server lacks some of a run's rows")


def _rows_on_server(api: wandb.Api, address: dict[str, str]) -> int:
    response: Any = api._service_api.execute_graphql(_COUNT_ROWS, address)
    run = response["model"]["bucket"] or {}
    return run.get("historyLineCount") or 0
