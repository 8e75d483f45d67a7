"""A run's id, which covers all that can change its result."""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase

from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.execution.jobs import TrainingJob
from lmexp.execution.parents import find_parent
from lmexp.package import PACKAGE, digest, source_hash
from lmexp.parts.installed import installed_version
from lmexp.settings.spec import RunSpec
from lmexp.store import WEIGHTS, Store
from lmexp.training import dispatch

ID_LENGTH = 12

# Every file of lmexp counts in an id, a new one too, unless it is listed here.
_HARMLESS_FILES = (
    # These choose runs, keep them, or tell of them.
    *("cli/*", "inference/*", "launch/*", "reporting/*", "search/*", "stats/*", "store/*"),
    *("studies/*", "tables/*", "tracking/*", "workflows/*"),
    *("__init__.py", "__main__.py", "api.py", "challenge.py", "figures.py", "train.py", "tune.py"),
    *("answer.py", "errors.py", "machine.py", "package.py", "pipes.py", "process.py"),
    *("direction.py", "terminal.py", "wording.py"),
    *("execution/events.py", "execution/executor.py", "execution/identity.py", "execution/jobs.py"),
    *("execution/recording.py", "execution/tasks.py", "execution/work.py"),
    *("execution/alarm.py", "execution/precheck.py"),
    *("execution/worker_process.py", "execution/workers.py"),
    *("training/cost.py", "training/dispatch.py"),
    # These run a user's command, which has an id of its own.
    *("commands/*", "execution/script_attempt.py", "execution/script_jobs.py"),
    *("execution/script_recording.py", "execution/script_workers.py"),
    # These are the count models, which no run uses.
    *("models/baselines.py", "models/grams.py", "models/kneser_ney.py", "models/ngram.py"),
    "models/witten_bell.py",
    # These only refuse or warn.
    *("data/audit.py", "data/suspicions.py", "execution/parents.py", "training/rehearsal.py"),
    *("models/examination.py", "models/trust.py"),
    *("parts/blame.py", "parts/model_form.py", "parts/watching.py"),
    *("parts/likeness.py", "parts/patching.py"),
    # What these produce counts for itself: the words, the settings, and a part's source.
    *("data/clutter.py", "data/corpus.py", "data/files.py", "data/readers/*", "models/parsing.py"),
    *("settings/defaults.py", "settings/mlp.py", "settings/options.py", "settings/validation.py"),
    *("parts/cells.py", "parts/finding.py", "parts/installed.py", "parts/reads.py"),
    *("parts/source.py", "parts/syntax.py"),
    # A bundled part counts in its own runs, as a user's does.
    *("models/bundled/*", "parts/losses/*", "parts/optimizers/*", "parts/schedules/*"),
)
_MLP_FILES = ("models/mlp/*", "training/engines/mlp/*")
# A range test has its own rates and number of steps, and is never evaluated.
_UNUSED_BY_A_RANGE_TEST = {"lr", "steps", "schedule", "warmup", "evals", "average", "early_stop"}


def _without(files: tuple[str, ...], patterns: tuple[str, ...]) -> tuple[str, ...]:
    def matches(file: str) -> bool:
        return any(fnmatchcase(file, pattern) for pattern in patterns)

    return tuple(file for file in files if not matches(file))


def _all_files() -> tuple[str, ...]:
    files = PACKAGE.rglob("[!.]*.py")
    return tuple(sorted(file.relative_to(PACKAGE).as_posix() for file in files))


# The files that can change the result of the MLP, and those that can change any other model's.
MLP_CODE = _without(_all_files(), _HARMLESS_FILES)
MODULE_CODE = _without(MLP_CODE, _MLP_FILES)


def run_id(settings: Mapping[str, object], inputs: str, code: str) -> str:
    """Hash a run's settings, an id of what it reads, and a hash of its code into its id."""
    content = json.dumps([settings, inputs, code], sort_keys=True)
    return digest(content)[:ID_LENGTH]


def identify(spec: RunSpec, store: Store) -> TrainingJob:
    """Load a run's words, check that it can be trained, and return it as a job with its id."""
    data = load(spec.data)
    dispatch.validate(spec, data)
    if spec.data.val_path and spec.data.folds > 1:
        raise LmexpError("data.folds would pool data.val_path with the training words. Remove one.")

    inputs = data.id
    if spec.init_from is not None:
        parent = find_parent(spec, data, store)
        spec = spec.but(init_from=parent.id)
        inputs += f" {parent.files[WEIGHTS]}"  # force=true can give the parent other weights

    code = fingerprint(spec)
    return TrainingJob(
        id=run_id(_settings_that_count(spec), inputs, code),
        settings=spec.flat(),
        scored_on=data.scored_on,
        spec=spec,
        data=data.id,
        code=code,
    )


def _settings_that_count(spec: RunSpec) -> dict[str, object]:
    unused = {"data"}  # the words count, and not where they are or how they were saved
    if spec.task == "lr_find":
        unused |= _UNUSED_BY_A_RANGE_TEST
    elif spec.lr != "auto":
        unused.add("finder")

    settings: dict[str, object] = dict(spec.but(parts=()).flat())
    # A part's settings count under their own names, whatever other parts a command has.
    for part in spec.parts:
        settings[f"{part.kind}."] = part.values
    return {key: value for key, value in settings.items() if key.partition(".")[0] not in unused}


def fingerprint(spec: RunSpec) -> str:
    """Hash the code that the result depends on: lmexp's, the user's, and their packages'."""
    files = MLP_CODE if spec.model == "mlp" else MODULE_CODE
    packages = [installed_version(name) for name in ("numba", "numpy", "torch")]
    parts = [(part.source.version, part.source.surroundings) for part in spec.parts]
    return digest(json.dumps([source_hash(*files), packages, parts], sort_keys=True))
