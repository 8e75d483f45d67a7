"""The process that reads a project with wandb's client, and answers in lines of JSON.

It is a process of its own so that wandb's service, prompts and exit hooks stay out of the caller's.
"""

import json
import math
import os
import sys
import tempfile
from dataclasses import asdict
from typing import Any

import wandb
from wandb.sdk.lib import wbauth

from lmexp.tracking.logged import CURVE_POINTS, History, LoggedRun
from lmexp.tracking.messages import Failed

PAGE = 50  # runs


def tell(**content: Any) -> None:
    print(json.dumps(content), flush=True)


def read_runs(api: wandb.Api, path: str) -> list[dict[str, Any]]:
    pages = api.runs(path, per_page=PAGE, lazy=False, include_sweeps=False)
    runs = {}  # by id, since a run can move to the next page while the pages are read
    for run in pages:
        runs[run.id] = LoggedRun(
            id=run.id,
            name=run.name or "",
            entity=run.entity,
            project=run.project,
            state=run.state,
            config=run.config,
            summary=run.summary_metrics,
        )
        if len(runs) % PAGE == 0:
            tell(progress=f"Read {len(runs):,} of {len(pages):,} runs from wandb")
    return [asdict(run) for run in runs.values()]


def read_history(api: wandb.Api, path: str, metric: str) -> History:
    rows: Any = api.run(path).history(samples=CURVE_POINTS, keys=[metric], pandas=False)
    rows = [row for row in rows if _is_finite(row.get(metric))]
    return History([row["_step"] for row in rows], [row[metric] for row in rows])


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def answer(request: dict[str, Any]) -> Any:
    api = wandb.Api()
    os.environ["WANDB_DIR"] = tempfile.gettempdir()  # wandb makes a folder there for each run
    path = request["path"]
    if request["want"] == "runs":
        return read_runs(api, path)
    return [read_history(api, f"{path}/{run_id}", request["metric"]) for run_id in request["ids"]]


def main() -> None:
    key = None
    try:
        host = wandb.setup().settings.base_url
        login = wbauth.authenticate_session(host=host, source="lmexp", prompt=False, verify=False)
        if not login:
            raise wandb.Error("you are not logged in")
        key = getattr(login, "api_key", None)
        tell(answer=answer(json.loads(sys.argv[1])))
    except Exception as error:
        text = Failed.by(error).reason
        tell(error=text.replace(key, "(API key)") if key else text)
    os._exit(0)  # wandb's exit hooks would wait for a server that has failed


if __name__ == "__main__":
    main()
