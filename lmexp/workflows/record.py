"""A sweep's record, worked out from the jobs that it has asked for."""

import json
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from lmexp.execution.jobs import Job
from lmexp.package import digest
from lmexp.settings.values import Flat
from lmexp.stats.metric import DEFAULT_EPS
from lmexp.store import Stage, Sweep, SweepKind
from lmexp.workflows.plan import Plan

NAMED_KEYS = 3  # in the name of a sweep that was given none


class Request(NamedTuple):
    job: Job
    stage: Stage = "grid"


def new_record(plan: Plan, kind: SweepKind, salt: Sequence[str]) -> Sweep:
    """Return the record of a sweep that is about to start.

    Each shard of a sweep, and each rerun, gets the same id. `salt` is whatever else must set apart
    the ids of two searches that start with the same jobs.
    """
    blank = Sweep(
        id="",
        name="",
        kind=kind,
        command=list(plan.command),
        eps=plan.options.eps or DEFAULT_EPS,
        eps_follows_score=plan.options.eps is None,
        script=plan.script,
        keys=[],
        runs={},
        stages={},
        started=time.time(),
        stopped="It has not finished" if kind.is_search else None,
        rate_is_fixed=plan.rate_is_fixed,
    )
    sweep = with_requests(blank, [Request(job) for job in plan.jobs])
    questions = [key for key in sweep.keys if key != "seed"][:NAMED_KEYS] or sweep.keys
    name = plan.options.name or plan.name or "+".join(questions) or "run"
    identity = list(sweep.runs)
    if kind.is_search:
        identity += [kind, str(plan.options.eps), str(plan.rate_is_fixed), *salt]
    file_name = re.sub(r"[^\w.+-]", "_", name)
    return replace(sweep, id=f"{file_name}-{digest(json.dumps(identity))[:6]}", name=name)


def with_requests(sweep: Sweep, requests: Sequence[Request]) -> Sweep:
    """Return the record with these runs in place of its own.

    A tuning's keys are those that vary in any of its stages. Other sweeps' keys are the grid's,
    and what a later stage varies, such as the check's steps, is only among its own runs' values.
    """
    jobs: dict[str, Job] = {}
    stages: dict[Stage, dict[str, Job]] = {}
    for job, stage in requests:
        first_asked = jobs.setdefault(job.id, job)
        stages.setdefault(stage, {})[job.id] = first_asked
    values = {job.id: values_of(job) for job in jobs.values()}

    keys = _varied_keys(stages["grid"].values(), values)
    later_keys = _varied_keys(jobs.values(), values)
    if sweep.kind is SweepKind.TUNE:
        later_keys = [key for key in later_keys if key != "evals"]
        keys = [key for key in later_keys if key != "data.folds"]

    runs = {}
    for job_id, job_values in values.items():
        shown = keys if job_id in stages["grid"] else [*keys, *later_keys]
        runs[job_id] = {key: job_values[key] for key in shown if key in job_values}
    ids_by_stage = {stage: list(stage_jobs) for stage, stage_jobs in stages.items()}
    return replace(sweep, keys=keys, runs=runs, stages=ids_by_stage)


def values_of(job: Job) -> Flat:
    """Return the job's settings, with its preset and any NAME@RUN as they were asked for."""
    values = dict(job.settings)
    for key, override in job.overrides.items():
        text = override.partition("=")[2].strip("'")
        name, pinned, _ = text.partition("@")
        if key == "experiment" or (pinned and name == job.settings.get(key)):
            values[key] = text
    return values


def _varied_keys(jobs: Collection[Job], values: dict[str, Flat]) -> list[str]:
    """Return the keys that were given several values, and that make these jobs differ."""
    differing = _differing_keys([values[job.id] for job in jobs])
    given = dict.fromkeys(key for job in jobs for key in job.overrides)
    swept = [key for key in given if len({job.overrides.get(key) for job in jobs}) > 1]
    followers = [key for key in differing if key not in swept]
    if "data" in swept:  # a group that is no setting, so the settings that it changes stand for it
        swept += [key for key in followers if key.startswith("data.")]
    if "experiment" in swept and len(followers) == 1:
        swept[swept.index("experiment")] = followers[0]
    return [key for key in swept if key in differing]


def _differing_keys(rows: list[Flat]) -> list[str]:
    first_seen: Flat = {}
    differing = []
    for row in rows:
        for key, value in row.items():
            if first_seen.setdefault(key, value) != value and key not in differing:
                differing.append(key)
    return differing
