"""The store's format, and the one place where older records are brought up to date."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from lmexp.models import families
from lmexp.settings.options import EPS
from lmexp.store.records import Run, Sweep

FORMAT = 2
Json = dict[str, Any]  # a file's content before it is checked
_NAME = re.compile(r"[\w.+-]+-\w+|[0-9a-f]{12}")
_RUN, _SWEEP = TypeAdapter(Run), TypeAdapter(Sweep)


def encode(content: Run | Sweep | Mapping[str, object]) -> bytes:
    if isinstance(content, Run):
        fields = _RUN.dump_python(content)
    else:
        fields = _SWEEP.dump_python(content) if isinstance(content, Sweep) else content
    return json.dumps({"format": FORMAT, **fields}, allow_nan=False).encode()


def run_from(content: Json) -> Run:
    if content["format"] < 2:  # it knew only the MLP, and kept no source
        content |= {"source": None, "embedding": "C", "witnesses": [], "scored_on": content["data"]}
    settings = content["settings"]
    former = families.former_settings(settings.get("model", "mlp"))
    for key, value in former.items():  # settings that are newer than the run
        settings.setdefault(key, value)
    return _RUN.validate_python(content)


def sweep_from(content: Json) -> Sweep:
    if content["format"] < 2:  # every sweep was a fixed grid, with each run's values in a list
        keys, runs = content["keys"], content["runs"]
        content |= {"kind": "grid", "eps": EPS, "stages": {"grid": list(runs)}}
        content["runs"] = {i: dict(zip(keys, values, strict=True)) for i, values in runs.items()}
    sweep = _SWEEP.validate_python(content)
    if not all(_NAME.fullmatch(name) for name in (sweep.id, *sweep.runs)):
        raise ValueError("ids become file names")
    return sweep


def places_from(content: Json | None, assumed: Sequence[str]) -> list[Any]:
    """From a file in online/: rows of host, entity, project and state."""
    if content is None:
        return []
    if content["format"] < 2:  # it did not say where the run went
        return [[*assumed, "delivered" if content["delivered"] else "started"]]
    return content["places"]


def audit_from(content: Json | None) -> Any:
    """From a file in data/. Format 1 knew only lists."""
    return content and {"kind": "list", "unit": "char"} | content["audit"]
