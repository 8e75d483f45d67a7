"""The checks of the run whose weights `init_from` starts from."""

from collections.abc import Container
from functools import lru_cache

from lmexp.data.dataset import Dataset
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.settings.spec import RunSpec
from lmexp.store import WEIGHTS, Run, Store, word_lists
from lmexp.wording import label

PASSAGE = 60  # tokens of a text that do not recur by chance


def find_parent(spec: RunSpec, data: Dataset, store: Store) -> Run:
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
        own = {"model": spec.model} | spec.model_arguments()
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
