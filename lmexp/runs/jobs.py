"""From settings to identities: what makes two runs, or two sweeps, the same."""

import hashlib
import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lmexp.data.dataset import load
from lmexp.engines import selection
from lmexp.paths import source_hash
from lmexp.runs.records import Sweep
from lmexp.spec import SETTINGS, RunSpec, flatten


@dataclass(frozen=True)
class Job:
    id: str
    spec: RunSpec

    @property
    def settings(self) -> dict[str, Any]:
        return flatten(self.spec.model_dump())


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def identify(spec: RunSpec) -> Job:
    """Check that the run can be trained, and name it for all that can change its result."""
    data = load(spec.data)
    selection.validate(spec, data.vocab)
    unused = {"data"}  # its content counts, not where it is or how it was saved
    if spec.task == "lr_find":
        unused |= {"lr", "steps", "schedule", "warmup", "evals"}
    elif spec.lr != "auto":
        unused |= {"finder"}
    return Job(_digest([spec.model_dump(exclude=unused), data.id, source_hash()])[:12], spec)


def manifest(
    jobs: Sequence[Job], swept: Sequence[str], command: list[str], name: str | None
) -> Sweep:
    """`swept` is the keys given several values. Each shard of a sweep makes the same manifest."""
    first = jobs[0].settings
    differing = {key for job in jobs for key, value in job.settings.items() if value != first[key]}
    # A group such as `experiment` is no setting, so the settings it changes stand for it.
    candidates = swept if set(swept) <= set(SETTINGS) else [*swept, *first]
    keys = [key for key in dict.fromkeys(candidates) if key in differing]
    runs = {job.id: [job.settings[key] for key in keys] for job in jobs}
    name = name or "+".join([key for key in keys if key != "seed"][:3] or keys) or "run"
    safe = re.sub(r"[^\w.+-]", "_", name)
    return Sweep(f"{safe}-{_digest(list(runs))[:6]}", name, command, keys, runs, time.time())
