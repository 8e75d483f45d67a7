"""From settings to an identity, from jobs to tasks, and what their workers tell of them."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise

from lmexp.data.dataset import Dataset
from lmexp.data.splits import load
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.package import digest, source_hash
from lmexp.parts.loading import installed_version
from lmexp.settings.spec import Flat, RunSpec
from lmexp.store import WEIGHTS, Run, Store, Tracking, word_lists
from lmexp.store.records import Row
from lmexp.terminal import say_once
from lmexp.training import dispatch
from lmexp.wording import label

# The code that can change a result. The readers are not in it, since the words themselves count.
MODULE_CODE = (
    *("data/batches.py", "data/dataset.py", "data/splits.py", "execution/computing.py"),
    *("parts/isolation.py", "parts/loading.py", "models/network.py"),
    *("training/*.py", "training/engines/*.py"),
)
MLP_CODE = (*MODULE_CODE, "models/mlp/*.py", "training/engines/mlp/**/*.py")
# engine=auto stacks a run whose step is small, if it repays the recording of each shape of batch.
STACKED_FLOPS, STACKED_STEPS = 4e7, 200
MAX_STACK = {True: 16, False: 512}  # on a CPU, a larger stack only overflows the cache
PASSAGE = 60  # tokens of a text that do not recur by chance


@dataclass(frozen=True)
class Job:
    id: str
    spec: RunSpec
    data: str  # the id that its words had when it was named
    code: str  # and their fingerprint

    @cached_property
    def settings(self) -> Flat:
        return self.spec.flat()


def fingerprint(spec: RunSpec) -> str:
    """A hash of the code that the result depends on: the user's, lmexp's and their packages'."""
    own = source_hash(*MLP_CODE if spec.model == "mlp" else MODULE_CODE)
    packages = [installed_version(name) for name in ("numba", "numpy", "torch")]
    parts = [(part.source.version, part.source.surroundings) for part in spec.parts]
    return digest(json.dumps([own, packages, parts], sort_keys=True))


def identify(spec: RunSpec, store: Store) -> Job:
    """Check that the run can be trained, and name it for all that can change its result."""
    data = load(spec.data)
    dispatch.validate(spec, data)
    if spec.data.val_path and spec.data.folds > 1:
        raise LmexpError("data.folds would pool data.val_path with the training words. Remove one.")
    start = None
    if spec.init_from is not None:
        parent = _parent(spec, data, store)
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
    return Job(digest(content)[:12], spec, data.id, code)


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
    _refuse_leak(store, run.id, data)
    return run


@lru_cache(maxsize=64)
def _refuse_leak(store: Store, parent_id: str, data: Dataset) -> None:
    """The weights know the training words of the parent, and of its parents in turn."""
    run, start = store.find(parent_id), f"init_from={parent_id} cannot be used"
    same = run.scored_on == data.scored_on and len(data.folds) == 1
    if not same:
        try:
            theirs = word_lists.reload(store, run)
        except LmexpError as error:
            raise LmexpError(
                f"{start}: the list that it trained on has moved or changed, so it may have held "
                "the words that now validate. `lmexp show` gives its path; put it back there."
            ) from error
        if leaked := next(filter(None, (_leaked(theirs, fold) for fold in data.folds)), None):
            raise LmexpError(
                f"{start}: it trained on words that now validate or test, such as "
                f"'{leaked[:40]}', so the scores would flatter. Use its split without folds, or "
                "keep its training words out of data.val_path and data.test_path."
            )
    if (earlier := run.settings["init_from"]) and (not same or store.intact(str(earlier))):
        _refuse_leak(store, str(earlier), data)


def _leaked(theirs: Dataset, ours: Dataset) -> str | None:
    """A held-out word or passage that they trained on. A copy that we train on too is no news."""
    held_out = ours.words("val") + ours.words("test")
    known: list[Container[str]] = [set(data.words("train")) for data in (theirs, ours)]
    if ours.is_text or theirs.is_text:
        starts = range(0, max(1, len(held_out) - PASSAGE), max(PASSAGE, len(held_out) // 300))
        held_out = [ours.vocabulary.join(held_out[i : i + PASSAGE]) for i in starts]
        known = [data.vocabulary.join(data.words("train")) for data in (theirs, ours)]
    return next((item for item in held_out if item in known[0] and item not in known[1]), None)


@dataclass(frozen=True)
class Task:
    jobs: list[Job]
    engine: str
    device: str
    seconds: float  # an estimate
    memory: int


def plan(jobs: Sequence[Job], workers: int, search: bool = False) -> list[Task]:
    """Longest first, so that no core is left with a long run at the end. A stack rounds otherwise
    than a run alone does, so only a `search` gets one unasked."""
    groups: dict[RunSpec, list[Job]] = defaultdict(list)
    for job in jobs:
        spec = job.spec.but(lr=job.spec.lr == "auto", weight_decay=0)
        # A sequence model's batches have other shapes under another seed.
        own_batches = families.profile(spec, load(spec.data).vocab).sequence
        groups[spec if own_batches else spec.but(seed=0)].append(job)
    lanes = math.ceil(workers / len(groups))
    tasks = [task for group in groups.values() for task in _tasks(group, workers, lanes, search)]
    return sorted(tasks, key=lambda task: -task.seconds)


def _tasks(jobs: list[Job], workers: int, lanes: int, search: bool) -> Iterator[Task]:
    """For runs of one shape, which have `lanes` of the workers."""
    spec, data = jobs[0].spec, load(jobs[0].spec.data)
    device, profile = dispatch.resolve(spec.device), families.profile(spec, data.vocab)
    shapes = int(data.position.max()) // 2 if profile.sequence and not data.is_text else 1
    pays = profile.step_flops < STACKED_FLOPS and spec.steps >= STACKED_STEPS * shapes
    pays &= not profile.sequence or len(jobs) > lanes  # alone, it would not repay its recordings
    engines = [(job, dispatch.choose(job.spec, data, device, search and pays)) for job in jobs]
    many = not profile.sequence and len(jobs) > 3 and len(jobs) * spec.steps > 10_000
    if pays and many and not search and spec.engine == "auto" and spec.model != "mlp":
        say_once("If the model allows it, engine=stacked trains such runs several times sooner.")
    batches = [([job], engine) for job, engine in engines if engine != "stacked"]
    if stacked := sorted((j for j, e in engines if e == "stacked"), key=lambda j: j.spec.seed):
        most = min(MAX_STACK[device == "cpu"], _open_files() // workers)
        most = min(most, dispatch.free_memory(device) // (2 * workers * profile.bytes))
        count = max(math.ceil(len(stacked) / max(most, 1)), min(lanes, len(stacked)))
        edges = [len(stacked) * i // count for i in range(count + 1)]
        batches += [(stacked[start:stop], "stacked") for start, stop in pairwise(edges)]
    for some, engine in batches:
        step = dispatch.step_seconds(spec, data.vocab, engine, len(some))
        room = len(some) * profile.bytes if device == "cpu" else 0
        yield Task(some, engine, device, step * dispatch.total_steps(spec), room)


def _open_files() -> int:
    """Each run of a stack holds a lock file open, and macOS allows a process 256 files."""
    return int(os.sysconf("SC_OPEN_MAX") * 0.75) if hasattr(os, "sysconf") else 512


@dataclass
class Planned:
    tasks: list[Task]


@dataclass
class Started:
    jobs: list[Job]
    tracking: dict[str, Tracking]
    step: int  # above 0 when going on from a checkpoint


@dataclass
class Progress:
    ids: list[str]  # of the task's runs
    share: float
    loss: float | None = None  # the first one's, on its latest batches
    rows: dict[str, list[Row]] = field(default_factory=dict)


@dataclass
class Done:
    run: Run
    trained: bool = True  # False if another process got there first
    samples: list[str] | None = None  # for wandb, whose process would need torch to draw them


Event = Planned | Started | Progress | Done
Emit = Callable[[Event], None]
# What a run hears from its sweep: its share of the workers, which is more than one when some have
# nothing to do, or one of the two below.
Orders = Callable[[], int]
GIVE_WAY, STOP = 0, -1
