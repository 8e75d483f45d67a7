"""Turn what a training job gave into its record and its files."""

import platform
import shutil
import subprocess
from datetime import datetime
from functools import cache
from importlib.metadata import version

import numpy as np

from lmexp.data.splits import load
from lmexp.execution.jobs import TrainingJob
from lmexp.execution.tasks import Task
from lmexp.models import families
from lmexp.package import PACKAGE
from lmexp.store import HISTORY, WEIGHTS, WORDS, Run, Store, Tracking, sources
from lmexp.store.folder import pack
from lmexp.store.formats import encode
from lmexp.store.records import SHORT_HASH, Metrics, Provenance, Status
from lmexp.training import cost
from lmexp.training.result import Result


def record(
    store: Store,
    task: Task,
    job: TrainingJob,
    tracking: Tracking,
    status: Status,
    seconds: float,
    metrics: Metrics,
) -> Run:
    """Return the job's record, and keep a copy of its source files in the store."""
    data = load(job.spec.data)
    profile = families.profile(job.spec, data.vocab)
    part_sources = families.sources(job.spec)
    defaults = {}
    for part in job.spec.parts:
        defaults.update(part.defaults())
    return Run(
        id=job.id,
        status=status,
        settings=job.settings,
        engine=task.engine,
        device=task.device,
        data=data.id,
        scored_on=data.scored_on,
        alphabet=data.alphabet if isinstance(data.alphabet, str) else list(data.alphabet),
        sources=sources.keep(store, part_sources),
        locations={kind: dict(source.locations) for kind, source in part_sources.items()},
        defaults=defaults,
        embedding=profile.embedding,
        witnesses=data.witnesses,
        n_params=profile.n_params,
        flops=profile.step_flops * cost.total_steps(job.spec),
        seconds=seconds,
        metrics=metrics,
        tracking=tracking,
        date=datetime.now().astimezone().isoformat(timespec="seconds"),
        provenance=_provenance(job),
    )


def files(job: TrainingJob, result: Result) -> dict[str, bytes]:
    """Return the files that go beside the record. A range test has only its history."""
    history = encode({"rows": result.history})
    if result.word_nll is None or result.opening is None:
        return {HISTORY: history}
    folds = load(job.spec.data).folds
    tokens = np.concatenate([fold.word_tokens for fold in folds])
    words = {"nll": result.word_nll, "tokens": tokens, "opening": result.opening}
    return {HISTORY: history, WEIGHTS: pack(result.weights), WORDS: pack(words)}


def _provenance(job: TrainingJob) -> Provenance:
    versions = {}
    for part in job.spec.parts:
        versions.update({name: value for name, value in part.source.surroundings.items() if value})
    return Provenance(
        versions=versions | _own_versions(),
        python=platform.python_version(),
        machine=platform.machine(),
        commit=_commit(),
        source=job.code[:SHORT_HASH],
    )


@cache
def _own_versions() -> dict[str, str]:
    return {name: version(name) for name in ("lmexp", "torch", "numba", "numpy")}


@cache
def _commit() -> str | None:
    """Return lmexp's commit, if it runs from a checkout."""
    if not (PACKAGE.parent / ".git").exists() or not shutil.which("git"):
        return None
    describe = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
    return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
