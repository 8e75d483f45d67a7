"""Records from a file's content, brought up to date if an older lmexp wrote it.

This is the one place that knows the older formats. The files themselves are never changed.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from lmexp.settings.mlp import MlpSpec
from lmexp.settings.spec import RunSpec
from lmexp.settings.values import Flat
from lmexp.store.formats import RUN_SCHEMA, SWEEP_SCHEMA, Json
from lmexp.store.records import Run, Sweep
from lmexp.wording import by_key

_SWEEP_OR_RUN_ID = re.compile(r"[\w.+-]+-\w+|[0-9a-f]{12}")
# Before format 3 these were free for a model's arguments, which are now called model_NAME.
_NAMES_TAKEN_IN_FORMAT_3 = ("loss", "data_id", "trust_source", "parts")
_NAMES_TAKEN_SINCE = ("timeout", "max_cost", "revert")  # options, which no run's settings hold


def run_from(content: Json) -> Run:
    """Build a run from its run.json."""
    if content["format"] < 2:
        _upgrade_run_to_format_2(content)
    if content["format"] < 3:
        _upgrade_run_to_format_3(content)
    settings = content["settings"]
    if "data.legacy" in settings:  # a setting of the first release of format 3, to choose a reader
        content["reader"] = 1 if settings.pop("data.legacy") else 2
    if "data.path" in settings:  # without a word list, a run has none of lmexp's own settings
        _rename_arguments_that_became_options(content)
        for key, value in former_settings(settings.get("model", "mlp")).items():
            settings.setdefault(key, value)
    return RUN_SCHEMA.validate_python(content)


def _rename_arguments_that_became_options(content: Json) -> None:
    """Such a setting was an argument of one of the user's files, and is now called KIND_NAME."""
    taken = [name for name in _NAMES_TAKEN_SINCE if name in content["settings"]]
    if not taken:
        return
    main_files = {kind: next(iter(files)) for kind, files in content["sources"].items()}
    kind = next(kind for kind, path in main_files.items() if not path.startswith("lmexp/"))
    for values in (content["settings"], content.get("defaults", {})):
        for name in values.keys() & taken:
            values[f"{kind}_{name}"] = values.pop(name)


def _upgrade_run_to_format_2(content: Json) -> None:
    """Format 1 knew only the MLP, and kept no source and no witnesses."""
    content["source"] = None
    content["embedding"] = "C"
    content["scored_on"] = content["data"]


def _upgrade_run_to_format_3(content: Json) -> None:
    """Format 2 kept one file of source, and did not say where that file was."""
    settings = content["settings"]
    if content["source"]:
        path = f"models/{settings['model']}.py"
        content["sources"] = {"model": {path: content["source"]}}
    for name in _NAMES_TAKEN_IN_FORMAT_3:
        if name in settings:
            settings[f"model_{name}"] = settings.pop(name)
    content["reader"] = 1


@cache
def former_settings(model: str) -> Flat:
    """Return, for each setting that was added later, the value that runs had before it existed."""
    spec = MlpSpec if model == "mlp" else RunSpec
    return spec.former_values()


def sweep_from(content: Json) -> Sweep:
    """Build a sweep from its file in sweeps/."""
    if content["format"] < 2:
        _upgrade_sweep_to_format_2(content)
    content.setdefault("rate_is_fixed", "lr" in by_key(content["command"]))
    sweep = SWEEP_SCHEMA.validate_python(content)
    for identifier in (sweep.id, *sweep.runs):
        if not _SWEEP_OR_RUN_ID.fullmatch(identifier):  # it will become part of a path
            raise ValueError(f"{identifier} is no id")
    return sweep


def _upgrade_sweep_to_format_2(content: Json) -> None:
    """In format 1 every sweep was a fixed grid, with each run's values in a list."""
    runs = {}
    for run_id, values in content["runs"].items():
        runs[run_id] = dict(zip(content["keys"], values, strict=True))
    content["runs"] = runs
    content["kind"] = "grid"
    content["eps"] = 0.01
    content["stages"] = {"grid": list(runs)}


def places_from(content: Json | None, assumed: Sequence[str]) -> list[Any]:
    """Return the rows of host, entity, project and state in a file of online/.

    Format 1 did not say where a run went, so it gets the `assumed` host, entity and project.
    """
    if content is None:
        return []
    if content["format"] < 2:
        state = "delivered" if content["delivered"] else "started"
        return [[*assumed, state]]
    return content["places"]


def audit_from(content: Json | None) -> Json | None:
    """Return the audit in a file of data/. Format 1 knew only lists of characters."""
    if content is None:
        return None
    return {"kind": "list", "unit": "char"} | content["audit"]


def places_of_words(content: Json | None) -> list[Json]:
    """Return the data settings in a file of data/. Before format 3 it held only the latest."""
    if content is None:
        return []
    places = [content["spec"]] if content["format"] < 3 else content["places"]
    for place in places:
        place.pop("legacy", None)
    return places
