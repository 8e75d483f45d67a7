"""What is worth knowing about a word list before training on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmexp.data.dataset import SPLITS, Array, Dataset, Split
from lmexp.wording import counted

TRUSTED_TOKENS = 2000  # in a text's validation split
TRUSTED_VALIDATION_WORDS = 200  # distinct ones, in a list's
LEAKY = 0.35  # the share of validation words that are also in training; the bundled list has 0.15
RARE = 5  # a character seen fewer times than this in training is barely learnt
EXAMPLES = 8
EXAMPLE_CONTEXT = 3

Audit = dict[str, Any]


@dataclass(frozen=True)
class DataWarning:
    """Something about a word list that would make its figures misleading."""

    text: str

    def __str__(self) -> str:
        return self.text


class SuspectContent(DataWarning):
    """A file seems to hold something other than its words, or to need another setting."""


class LeakyValidation(DataWarning):
    """Many validation words are also training words."""


class SmallValidation(DataWarning):
    """The validation split is too small to trust."""


def warnings(data: Dataset) -> list[DataWarning]:
    """Return whatever would make the figures on this data misleading."""
    about_files = [SuspectContent(text) for text in data.warnings]
    about_splits = [_leaky_validation(data), _small_validation(data)]
    return [*about_files, *(warning for warning in about_splits if warning)]


def _leaky_validation(data: Dataset) -> LeakyValidation | None:
    if data.is_text:
        return None
    val_words = data.words("val")
    leaked = _count_among(val_words, set(data.words("train")))
    if leaked <= LEAKY * len(val_words):
        return None
    if leaked == len(val_words):
        how_many = "Every validation word is"
    else:
        how_many = f"{leaked:,} of the {len(val_words):,} validation words are"
    return LeakyValidation(
        f"{how_many} also in training, so the score rewards memorising. data.split=grouped keeps "
        "a word's copies together; with files of your own, remove the overlap."
    )


def _small_validation(data: Dataset) -> SmallValidation | None:
    too_small = "The validation split is too small to trust"
    if data.is_text:
        tokens = sum(fold.size("val") for fold in data.folds)
        if tokens >= TRUSTED_TOKENS:
            return None
        return SmallValidation(f"{too_small}: {tokens:,} tokens. Give more text.")
    distinct = len({word for fold in data.folds for word in fold.words("val")})
    if distinct >= TRUSTED_VALIDATION_WORDS:
        return None
    return SmallValidation(
        f"{too_small}: {counted(distinct, 'distinct word')}. More words are steadier, and so is "
        "data.folds=10 if you have no data.val_path."
    )


def _count_among(words: list[str], known: set[str]) -> int:
    return sum(word in known for word in words)


@dataclass(frozen=True)
class _WordCounts:
    """The part of an audit in which a list and a text differ."""

    by_split: Mapping[Split, int]
    also_in_train: Mapping[Split, int]
    duplicates: int
    lengths: Array


def _count_words(data: Dataset) -> _WordCounts:
    """Count a list's words. A text's "words" are its tokens, and it has no duplicates."""
    if data.is_text:
        sizes = {split: data.size(split) for split in SPLITS}
        return _WordCounts(sizes, also_in_train={}, duplicates=0, lengths=np.ones(1))
    words = {split: data.words(split) for split in SPLITS}
    in_train = set(words["train"])
    distinct = in_train.union(words["val"], words["test"])
    lengths = data.position[data.tokens == 0]  # a boundary's position is its word's length
    return _WordCounts(
        by_split={split: len(words[split]) for split in SPLITS},
        also_in_train={split: _count_among(words[split], in_train) for split in ("val", "test")},
        duplicates=len(lengths) - len(distinct),
        lengths=lengths,
    )


def _examples(data: Dataset) -> list[tuple[str, str]]:
    """Return the first contexts and their targets, with a list's boundary shown as a dot."""
    count = EXAMPLES
    if not data.is_text:
        end_of_first_word = int(np.argmin(data.tokens))
        count = min(count, end_of_first_word + 1)
    numbers = [0] * EXAMPLE_CONTEXT + data.tokens[:count].tolist()
    shown = [data.vocabulary.tokens[number] or "." for number in numbers]
    examples = []
    for target in range(EXAMPLE_CONTEXT, len(shown)):
        context = data.vocabulary.join(shown[target - EXAMPLE_CONTEXT : target])
        examples.append((context, shown[target]))
    return examples


def audit(data: Dataset) -> Audit:
    """Return what `lmexp data` reports, but for the baselines."""
    words = _count_words(data)
    train_tokens = data.tokens[data.spans["train"]]
    counts = np.bincount(train_tokens, minlength=data.vocab)[1:]  # without the boundary
    rare = [token for token, count in zip(data.alphabet, counts, strict=True) if count < RARE]
    return {
        "unit": data.vocabulary.unit,
        "kind": "text" if data.is_text else "list",
        "words": sum(words.by_split.values()),
        "duplicates": words.duplicates,
        "split_words": words.by_split,
        "split_examples": {split: data.size(split) for split in SPLITS},
        "also_in_train": words.also_in_train,
        "alphabet": data.alphabet,
        "character_counts": counts.tolist(),
        "rare": "" if data.vocabulary.of_words else "".join(rare),
        "lengths": {
            "min": int(words.lengths.min()),
            "median": float(np.median(words.lengths)),
            "max": int(words.lengths.max()),
        },
        "examples": _examples(data),
        "warning": "\n".join(map(str, warnings(data))) or None,
    }
