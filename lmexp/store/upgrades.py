"""Records from a file's content, brought up to date if an older lmexp wrote it."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from lmexp.settings.mlp import MlpSpec
from lmexp.settings.spec import NEWER_NAMES, RunSpec
from lmexp.settings.values import Flat
from lmexp.store.formats import _RUN, _SWEEP, Json
from lmexp.store.records import Run, Sweep

_NAME = re.compile(r"[\w.+-]+-\w+|[0-9a-f]{12}")


@cache
def former_settings(name: str) -> Flat:
    """For each setting that was added later, the value that runs had before it existed."""
    return (MlpSpec if name == "mlp" else RunSpec).former_values()


def run_from(content: Json) -> Run:
    if content["format"] < 2:  # it knew only the MLP, and kept no source
        content |= {"source": None, "embedding": "C", "witnesses": [], "scored_on": content["data"]}
    settings = content["settings"]
    if content["format"] < 3:  # it kept one file, and not where that was
        path, kept = f"models/{settings.get('model')}.py", content["source"]
        content |= {"sources": {"model": {path: kept}} if kept else {}, "defaults": {}}
        for name in settings.keys() & NEWER_NAMES:
            settings[f"model_{name}"] = settings.pop(name)
    settings.setdefault("data.legacy", bool(settings["data.path"] or settings["data.url"]))
    former = former_settings(settings.get("model", "mlp"))
    for key, value in former.items():  # settings that are newer than the run
        settings.setdefault(key, value)
    return _RUN.validate_python(content)


def sweep_from(content: Json) -> Sweep:
    if content["format"] < 2:  # every sweep was a fixed grid, with each run's values in a list
        keys, runs = content["keys"], content["runs"]
        content |= {"kind": "grid", "eps": 0.01, "stages": {"grid": list(runs)}}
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


def places_of_words(content: Json | None) -> list[Json]:
    """From a file in data/. Before format 3 it knew only the last."""
    if content is None:
        return []
    return [content["spec"]] if content["format"] < 3 else content["places"]
