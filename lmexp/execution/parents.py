"""Find the run whose weights `init_from` starts from, and check that they may be used."""

from collections.abc import Container
from functools import lru_cache

from lmexp.data.dataset import Dataset, Split
from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.settings.spec import RunSpec
from lmexp.settings.values import Flat
from lmexp.store import WEIGHTS, Run, Store, word_lists
from lmexp.wording import label

PASSAGE = 60  # tokens of a text, which do not recur by chance
N_PASSAGES = 300  # about how many are looked for


def find_parent(spec: RunSpec, data: Dataset, store: Store) -> Run:
    """Return the run that `init_from` names, if its weights fit and know no held-out word."""
    parent = store.find(str(spec.init_from))
    if not parent.trained or parent.script:
        raise _unusable(
            spec.init_from, "it has no trained weights. Pick another from `lmexp runs`."
        )
    if parent.alphabet != data.alphabet:
        unshared = " ".join(sorted(set(parent.alphabet) ^ set(data.alphabet)))
        raise _unusable(
            spec.init_from,
            f"its vocabulary differs. Only one of the two word lists has '{unshared[:40]}', "
            "and both need the same tokens.",
        )
    _refuse_other_shapes(store, parent, spec, data)
    _refuse_leak(store, parent.id, data)
    return parent


def _unusable(name: str | None, reason: str) -> LmexpError:
    return LmexpError(f"init_from={name} cannot be used: {reason}")


def _refuse_other_shapes(store: Store, parent: Run, spec: RunSpec, data: Dataset) -> None:
    parent_shapes = {name: tensor.shape for name, tensor in store.tensors(parent, WEIGHTS).items()}
    shapes = families.profile(spec, data.vocab).shapes
    for name in shapes | parent_shapes:
        parent_shape = parent_shapes.get(name, "absent")
        shape = shapes.get(name, "absent")
        if shape == parent_shape:
            continue
        trained_with = label(_other_settings(parent, spec)) or "another version of the model"
        raise _unusable(
            spec.init_from,
            f"its shapes differ. {name} is {parent_shape} there and {shape} here. "
            f"It was trained with {trained_with}.",
        )


def _other_settings(parent: Run, spec: RunSpec) -> Flat:
    """Return those settings of the parent's model that are not as in this run."""
    model_settings = {"model": spec.model} | spec.model_arguments()
    differing = {}
    for key, value in model_settings.items():
        if key in parent.settings and parent.settings[key] != value:
            differing[key] = parent.settings[key]
    return differing


@lru_cache(maxsize=64)
def _refuse_leak(store: Store, parent_id: str, data: Dataset) -> None:
    """Raise if the parent's weights were trained on words that now validate or test.

    The weights know the training words of the parent, and of its parents in turn.
    """
    parent = store.find(parent_id)
    has_same_split = parent.scored_on == data.scored_on and len(data.folds) == 1
    if not has_same_split:
        _refuse_shared_words(store, parent, data)

    grandparent = parent.settings["init_from"]
    if not grandparent:
        return
    # On the same split, a grandparent that is gone was checked when the parent was trained.
    if not has_same_split or store.intact(str(grandparent)):
        _refuse_leak(store, str(grandparent), data)


def _refuse_shared_words(store: Store, parent: Run, data: Dataset) -> None:
    try:
        parent_data = word_lists.reload(store, parent)
    except LmexpError as error:
        raise _unusable(
            parent.id,
            "the list that it trained on has moved or changed, so it may have held the words that "
            "now validate. `lmexp show` gives its path; put it back there.",
        ) from error
    for fold in data.folds:
        if leaked := _first_leak(parent_data, fold):
            raise _unusable(
                parent.id,
                f"it trained on words that now validate or test, such as '{leaked[:40]}', so the "
                "scores would flatter. Use its split without folds, or keep its training words "
                "out of data.val_path and data.test_path.",
            )


def _first_leak(parent_data: Dataset, data: Dataset) -> str | None:
    """Return a held-out word or passage that the parent trained on, and this run does not."""
    parent_training: Container[str]
    training: Container[str]
    if data.is_text and parent_data.is_text:
        held_out = _passages(data, data.words("val") + data.words("test"))
        parent_training = parent_data.vocabulary.join(parent_data.words("train"))
        training = data.vocabulary.join(data.words("train"))
    else:
        held_out = _lines(data, "val") + _lines(data, "test")
        parent_training = set(_lines(parent_data, "train"))
        training = set(_lines(data, "train"))
    for item in held_out:
        if item in parent_training and item not in training:
            return item
    return None


def _lines(data: Dataset, split: Split) -> list[str]:
    """Return a list's words, or a text's lines, which are its words if it is read as a list."""
    if not data.is_text:
        return data.words(split)
    return data.vocabulary.join(data.words(split)).split("\n")


def _passages(data: Dataset, tokens: list[str]) -> list[str]:
    stride = max(PASSAGE, len(tokens) // N_PASSAGES)
    starts = range(0, max(1, len(tokens) - PASSAGE), stride)
    return [data.vocabulary.join(tokens[start : start + PASSAGE]) for start in starts]
