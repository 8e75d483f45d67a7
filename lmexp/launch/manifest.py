"""A sweep's record, which grows with each batch."""

import json
import math
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.jobs import Job
from lmexp.paths import digest
from lmexp.settings.fields import Flat, Value
from lmexp.settings.options import Options
from lmexp.store.records import Stage, Sweep
from lmexp.terminal import override

Kind = Literal["grid", "settle", "tune"]


def by_key(overrides: Sequence[str]) -> dict[str, str]:
    return {text.lstrip("+~").partition("=")[0]: text for text in overrides}


def kind_of(jobs: list[Job], options: Options, tune: bool) -> Kind:
    """Refuses a search that these first jobs could not start."""
    if not (tune or options.settle):
        return "grid"
    name = "lmexp.tune" if tune else "settle=true"
    for fault, fix in [
        (options.shard, "chooses its own batches. Remove shard, or use another launcher"),
        (any(job.spec.task != "train" for job in jobs), "needs models. Remove task=lr_find"),
        (
            len({load(job.spec.data).scored_on for job in jobs}) > 1,
            "compares runs on one word list and split. Give each its own command",
        ),
        (
            not tune and len({job.spec.but(seed=0) for job in jobs}) == 1,
            "needs a question, as in -m block_size=2,3,5,8. To search all the settings, use "
            "python -m lmexp.tune",
        ),
    ]:
        if fault:
            raise LmexpError(f"{name} {fix}.")
    return "tune" if tune else "settle"


class Manifest:
    def __init__(self) -> None:
        self._jobs: dict[str, tuple[Job, dict[str, str]]] = {}
        self._stages: dict[Stage, dict[str, None]] = {}

    def add(self, jobs: Sequence[Job], overrides: Sequence[Sequence[str]], stage: Stage) -> None:
        for job, own in zip(jobs, overrides, strict=True):
            self._jobs.setdefault(job.id, (job, by_key(own)))
            self._stages.setdefault(stage, {})[job.id] = None

    def drop(self, ids: set[str]) -> None:
        self._jobs = {i: entry for i, entry in self._jobs.items() if i not in ids}
        self._stages = {
            s: {i: None for i in own if i not in ids} for s, own in self._stages.items()
        }

    def start(self, kind: Kind, command: list[str], name: str | None, eps: float) -> Sweep:
        """Each shard of a sweep, and each rerun, gets the same id."""
        sweep = Sweep("", "", kind, command, eps, [], {}, {}, time.time())
        self.fill(sweep)
        asked = [key for key in sweep.keys if key != "seed"][:3] or sweep.keys
        sweep.name = name or "+".join(asked) or "run"
        search = [] if kind == "grid" else [kind, str(eps)]
        if kind == "tune":  # its first batch does not say what else it will try
            search += sorted(t for t in command if not re.match(r"(store|force|wandb\.\w+)=", t))
        safe = re.sub(r"[^\w.+-]", "_", sweep.name)
        sweep.id = f"{safe}-{digest(json.dumps([*sweep.runs, *search]))[:6]}"
        return sweep

    def fill(self, sweep: Sweep) -> None:
        """A tuning's keys are those of all its stages. Elsewhere a stage's own settings, such as
        the check's steps, are only in its runs' values."""
        everywhere = self._varied(list(self._jobs))
        sweep.keys = self._varied(list(self._stages["grid"]))
        if sweep.kind == "tune":
            sweep.keys = [key for key in everywhere if key not in ("data.folds", "evals")]
            everywhere = [key for key in everywhere if key != "evals"]
        sweep.stages = {stage: list(ids) for stage, ids in self._stages.items() if ids}
        sweep.runs = {}
        for run_id in self._jobs:
            own = self._values(run_id)
            keys = sweep.keys if run_id in self._stages["grid"] else [*sweep.keys, *everywhere]
            sweep.runs[run_id] = {key: own[key] for key in keys if key in own}

    def as_trials(self, own: Sweep, name: str, stored: list[Sweep]) -> Sweep:
        """The sweep that a W&B sweep's trials share, with this command's runs added."""
        sweep = next((s for s in stored if s.id == name), replace(own, id=name, name=name, runs={}))
        for run_id, (_, overrides) in self._jobs.items():
            values = self._values(run_id)
            sweep.runs[run_id] = {key: values[key] for key in overrides if key in values}
        taken: dict[str, dict[Value, None]] = {}
        for values in sweep.runs.values():
            for key, value in values.items():
                taken.setdefault(key, {})[value] = None
        sweep.keys = [key for key, values in taken.items() if len(values) > 1]
        sweep.stages, sweep.started, sweep.command = (
            {"grid": [*sweep.runs]},
            own.started,
            own.command,
        )
        if math.prod(map(len, taken.values())) == len(sweep.runs):  # a grid, which -m can repeat
            lists = {k: [override(k, v).partition("=")[2] for v in taken[k]] for k in sweep.keys}
            grid = by_key(own.command) | {k: f"{k}={','.join(texts)}" for k, texts in lists.items()}
            sweep.command = ["-m", *grid.values()]
        return sweep

    def _values(self, run_id: str) -> Flat:
        job, overrides = self._jobs[run_id]
        if preset := overrides.get("experiment"):
            return job.settings | {"experiment": preset.partition("=")[2]}
        return job.settings

    def _varied(self, ids: list[str]) -> list[str]:
        """The keys that were given several values, and that make runs differ."""
        differing, first = dict[str, None](), Flat()
        for values in map(self._values, ids):
            differing |= {
                k: None for k, value in values.items() if first.setdefault(k, value) != value
            }
        given = [self._jobs[i][1] for i in ids]
        named = dict.fromkeys(key for own in given for key in own)
        swept = [key for key in named if len({own.get(key) for own in given}) > 1]
        others = [key for key in differing if key not in swept]
        if "data" in swept:  # a group that is no setting, so those it changes stand for it
            swept += [key for key in others if key.startswith("data.")]
        if "experiment" in swept and len(others) == 1:
            swept[swept.index("experiment")] = others[0]
        return [key for key in swept if key in differing]
