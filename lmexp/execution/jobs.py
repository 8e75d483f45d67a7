"""From settings to an identity: what makes two runs the same."""

import json
from dataclasses import dataclass
from functools import cached_property

from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.paths import digest
from lmexp.settings.fields import Flat
from lmexp.settings.spec import RunSpec
from lmexp.store.folder import WEIGHTS, Store
from lmexp.store.records import Run
from lmexp.terminal import label
from lmexp.training import dispatch


@dataclass(frozen=True)
class Job:
    id: str
    spec: RunSpec
    data: str  # the id that its words had when it was named

    @cached_property
    def settings(self) -> Flat:
        return self.spec.flat()


def identify(spec: RunSpec, store: Store) -> Job:
    """Check that the run can be trained, and name it for all that can change its result."""
    data = load(spec.data)
    dispatch.validate(spec, data.vocab)
    start = None
    if spec.init_from is not None:
        parent = _parent(spec, data, store)
        spec, start = spec.but(init_from=parent.id), parent.files[WEIGHTS]
    unused = {"data"}  # its content counts, not where it is or how it was saved
    if spec.task == "lr_find":
        unused |= {"lr", "steps", "schedule", "warmup", "evals", "average", "early_stop"}
    elif spec.lr != "auto":
        unused |= {"finder"}
    used = {k: v for k, v in spec.flat().items() if k.partition(".")[0] not in unused}
    content = json.dumps([used, data.id, start, dispatch.fingerprint(spec)], sort_keys=True)
    return Job(digest(content)[:12], spec, data.id)


def _parent(spec: RunSpec, data: Dataset, store: Store) -> Run:
    run = store.find(str(spec.init_from))
    start = f"init_from={spec.init_from} cannot be used"
    if not run.trained:
        raise LmexpError(f"{start}: it has no trained weights. Pick another from `lmexp runs`.")
    if run.alphabet != data.alphabet:
        only = " ".join(sorted(set(run.alphabet) ^ set(data.alphabet)))
        raise LmexpError(
            f"{start}: its vocabulary differs. Only one of the two word lists has '{only[:40]}', "
            "and both need the same tokens."
        )
    theirs = {name: value.shape for name, value in store.tensors(run, WEIGHTS).items()}
    ours = families.profile(spec, data.vocab).shapes
    if names := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        own = {"model": spec.model} | spec.own()
        fitting = {k: run.settings[k] for k in own if run.settings.get(k, own[k]) != own[k]}
        raise LmexpError(
            f"{start}: its shapes differ. {names[0]} is {theirs.get(names[0], 'absent')} there and "
            f"{ours.get(names[0], 'absent')} here. It was trained with "
            f"{label(fitting) or 'another version of the model'}."
        )
    return run
