"""A run's id, which covers all that can change its result."""

import json

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.jobs import TrainingJob
from lmexp.execution.parents import find_parent
from lmexp.package import digest, source_hash
from lmexp.parts.installed import installed_version
from lmexp.settings.spec import RunSpec
from lmexp.store import WEIGHTS, Store
from lmexp.training import dispatch

# The code that can change a result. The readers are not in it, since the words themselves count.
MODULE_CODE = (
    *(
        "data/windows.py",
        "data/sequences.py",
        "data/vocabulary.py",
        "data/dataset.py",
        "data/numbering.py",
        "data/splits.py",
        "execution/computing.py",
        "execution/checkpoints.py",
    ),
    *("parts/isolation.py", "parts/loading.py", "parts/part.py", "models/network.py"),
    *("training/*.py", "training/engines/*.py"),
)
MLP_CODE = (*MODULE_CODE, "models/mlp/*.py", "training/engines/mlp/**/*.py")


def fingerprint(spec: RunSpec) -> str:
    """A hash of the code that the result depends on: the user's, lmexp's and their packages'."""
    own = source_hash(*MLP_CODE if spec.model == "mlp" else MODULE_CODE)
    packages = [installed_version(name) for name in ("numba", "numpy", "torch")]
    parts = [(part.source.version, part.source.surroundings) for part in spec.parts]
    return digest(json.dumps([own, packages, parts], sort_keys=True))


def identify(spec: RunSpec, store: Store) -> TrainingJob:
    """Check that the run can be trained, and name it for all that can change its result."""
    data = load(spec.data)
    dispatch.validate(spec, data)
    if spec.data.val_path and spec.data.folds > 1:
        raise LmexpError("data.folds would pool data.val_path with the training words. Remove one.")
    start = None
    if spec.init_from is not None:
        parent = find_parent(spec, data, store)
        spec, start = spec.but(init_from=parent.id), parent.files[WEIGHTS]
    unused = {"data"}  # its content counts, not where it is or how it was saved
    if spec.task == "lr_find":
        unused |= {"lr", "steps", "schedule", "warmup", "evals", "average", "early_stop"}
    elif spec.lr != "auto":
        unused |= {"finder"}
    # A part's settings count under their own names, whatever other parts a command has.
    values = spec.but(parts=()).flat() | {f"{part.kind}.": part.values for part in spec.parts}
    used = {k: v for k, v in values.items() if k.partition(".")[0] not in unused}
    code = fingerprint(spec)
    content = json.dumps([used, data.id, start, code], sort_keys=True)
    return TrainingJob(
        id=digest(content)[:12],
        settings=spec.flat(),
        scored_on=data.scored_on,
        spec=spec,
        data=data.id,
        code=code,
    )
