"""What the client process asks a wandb server itself, where wandb's own calls would not tell."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wandb
from wandb.sdk.lib import wbauth

_COUNT = """query RunResumeStatus($project: String, $entity: String, $name: String!) {
    model(name: $project, entityName: $entity) {
        bucket(name: $name, missingOk: true) { historyLineCount }
    }
}"""
PAUSES = (0, 0.5, 1, 2, 4)  # seconds; a server may count rows a moment after it takes them


def credentials(host: str) -> str | None:
    """The user's API key or "", or None when there are no credentials. It never prompts."""
    auth = wbauth.authenticate_session(host=host, source="lmexp", prompt=False, verify=False)
    return None if auth is None else getattr(auth, "api_key", "")


def unless_deleted(start: Callable[..., Any]) -> Any:
    """The id of a deleted run can never be used again, and wandb would retry it for minutes. So
    the first try is short, and only another kind of failure gets wandb's usual patience."""
    try:
        return start(x_graphql_retry_max=2, x_graphql_retry_wait_min_seconds=0.5)
    except wandb.Error as error:
        deleted = any(sign in str(error) for sign in ("409", "previously created and deleted"))
        return None if deleted else start()


def finish(api: wandb.Api, run: Any, exit_code: int, rows: int) -> None:
    """Raises unless the server has the run: wandb only warns after an upload has failed."""
    log = Path(run.settings.log_internal)
    where = {"entity": run.entity, "project": run.project, "name": run.id}
    run.finish(exit_code=exit_code)
    if "filestream: fatal error" in log.read_text("utf-8", "replace"):
        raise wandb.Error("the server refused a run's data")
    for pause in PAUSES:
        time.sleep(pause)
        answer: Any = api._service_api.execute_graphql(_COUNT, where)
        bucket = answer["model"]["bucket"] or {}
        if (bucket.get("historyLineCount") or 0) >= rows:
            return
    raise wandb.Error("the server lacks some of a run's rows")
