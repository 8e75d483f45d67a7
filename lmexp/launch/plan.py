"""What a command has asked for so far, and the sweep's record that follows from it."""

import json
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lmexp.data.splits import load
from lmexp.execution.jobs import Job
from lmexp.paths import digest
from lmexp.settings.spec import Flat, Options
from lmexp.store.folder import Store
from lmexp.store.records import Kind, Stage, Sweep
from lmexp.terminal import LmexpError, override
from lmexp.tracking.mirror import agents_sweep


class Request(NamedTuple):
    job: Job
    overrides: dict[str, str]  # by key, as typed
    stage: Stage = "grid"

    @property
    def values(self) -> Flat:
        """Its settings, with the preset and any NAME@RUN as they were asked for."""
        typed = {key: text.partition("=")[2].strip("'") for key, text in self.overrides.items()}
        pinned = {k: v for k, v in typed.items() if v.startswith(f"{self.job.settings.get(k)}@")}
        preset = {"experiment": typed["experiment"]} if "experiment" in typed else {}
        return self.job.settings | pinned | preset


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    options: Options
    store: Store
    requests: tuple[Request, ...]


def by_key(overrides: Sequence[str]) -> dict[str, str]:
    return {text.lstrip("+~").partition("=")[0]: text for text in overrides}


def _refuse_search(kind: Kind, jobs: list[Job], options: Options) -> None:
    name = "settle=true" if kind == "settle" else f"lmexp.{kind}"
    if options.shard:
        raise LmexpError(f"{name} chooses its own batches. Remove shard, or use another launcher.")
    if any(job.spec.task != "train" for job in jobs):
        raise LmexpError(f"{name} needs models. Remove task=lr_find.")
    if len({load(job.spec.data).scored_on for job in jobs}) > 1:
        raise LmexpError(f"{name} compares runs on one word list and split. Give each its command.")
    if kind == "settle" and len({job.spec.but(seed=0) for job in jobs}) == 1:
        raise LmexpError(
            "settle=true needs a question, as in -m block_size=2,3,5,8. To search all the "
            "settings, use python -m lmexp.tune."
        )


def begin(
    kind: Kind,
    command: list[str],
    name: str | None,
    options: Options,
    first: Sequence[Request],
    salt: str,
) -> Plan:
    """Each shard of a sweep, and each rerun, gets the same id."""
    kind = "settle" if kind == "grid" and options.settle else kind
    if kind != "grid":
        _refuse_search(kind, [request.job for request in first], options)
    stopped = None if kind == "grid" else "It has not finished"
    empty = Sweep("", "", kind, command, options.eps, [], {}, {}, time.time(), stopped)
    plan = asking(Plan(empty, options, Store(options.store), ()), first)
    sweep = plan.sweep
    asked = [key for key in sweep.keys if key != "seed"][:3] or sweep.keys
    name = options.name or name or "+".join(asked) or "run"
    search = [] if kind == "grid" else [kind, str(options.eps), salt]
    if kind == "tune":  # its first batch does not say what else it will try
        search += sorted(t for t in command if not re.match(r"(store|force|wandb\.\w+)=", t))
    elif search:
        search += [word for word in command if word.startswith("lr=")]  # which holds the rate
    safe = re.sub(r"[^\w.+-]", "_", name)
    sweep_id = f"{safe}-{digest(json.dumps([*sweep.runs, *search]))[:6]}"
    return replace(plan, sweep=replace(sweep, id=sweep_id, name=name))


def asking(plan: Plan, requests: Sequence[Request]) -> Plan:
    """With these in place of its own. A tuning's keys are those of all its stages. Elsewhere a
    stage's own settings, such as the check's steps, are only in its runs' values."""
    stages: dict[Stage, dict[str, None]] = {}
    firsts: dict[str, Request] = {}
    for request in requests:
        stages.setdefault(request.stage, {})[request.job.id] = None
        firsts.setdefault(request.job.id, request)
    values = {run_id: request.values for run_id, request in firsts.items()}
    everywhere = _varied([(firsts[i].overrides, values[i]) for i in firsts])
    keys = _varied([(firsts[i].overrides, values[i]) for i in stages["grid"]])
    if plan.sweep.kind == "tune":
        everywhere = [key for key in everywhere if key != "evals"]
        keys = [key for key in everywhere if key != "data.folds"]
    runs = {}
    for run_id, own in values.items():
        shown = keys if run_id in stages["grid"] else [*keys, *everywhere]
        runs[run_id] = {key: own[key] for key in shown if key in own}
    listed = {stage: list(ids) for stage, ids in stages.items()}
    sweep = replace(plan.sweep, keys=keys, runs=runs, stages=listed)
    return replace(plan, sweep=sweep, requests=tuple(requests))


def _varied(runs: list[tuple[dict[str, str], Flat]]) -> list[str]:
    """The keys that were given several values, and that make runs differ."""
    differing, first = dict[str, None](), Flat()
    for _, values in runs:
        differing |= {k: None for k, value in values.items() if first.setdefault(k, value) != value}
    named = dict.fromkeys(key for given, _ in runs for key in given)
    swept = [key for key in named if len({given.get(key) for given, _ in runs}) > 1]
    others = [key for key in differing if key not in swept]
    if "data" in swept:  # a group that is no setting, so those it changes stand for it
        swept += [key for key in others if key.startswith("data.")]
    if "experiment" in swept and len(others) == 1:
        swept[swept.index("experiment")] = others[0]
    return [key for key in swept if key in differing]


def saved(plan: Plan) -> Plan:
    """Write its record. The trials of a W&B sweep share one, to which other agents add too."""
    if not (agents := agents_sweep()):
        plan.store.save_sweep(plan.sweep)
        return plan
    name = f"wandb-{agents}"
    with plan.store.locked(name, wait=True):
        runs = next((sweep.runs for sweep in plan.store.sweeps() if sweep.id == name), {})
        for request in plan.requests:
            own = request.values
            runs[request.job.id] = {key: own[key] for key in request.overrides if key in own}
        named = dict.fromkeys(key for values in runs.values() for key in values)
        taken = {k: dict.fromkeys(own[k] for own in runs.values() if k in own) for k in named}
        keys, command = [key for key in taken if len(taken[key]) > 1], plan.sweep.command
        if math.prod(map(len, taken.values())) == len(runs):  # a grid, which -m can repeat
            lists = {k: ",".join(override(k, v).partition("=")[2] for v in taken[k]) for k in keys}
            grid = by_key(command) | {key: f"{key}={texts}" for key, texts in lists.items()}
            command = ["-m", *(word for word in grid.values() if word != "-m")]
        sweep = replace(plan.sweep, id=name, name=name, command=command, keys=keys, runs=runs)
        sweep.stages = {"grid": [*runs]}
        plan.store.save_sweep(sweep)
    return replace(plan, sweep=sweep)
