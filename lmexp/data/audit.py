"""What is worth knowing about a word list before training on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmexp.data.dataset import SPLITS, Dataset
from lmexp.wording import counted

TRUSTED_TOKENS = 2000
LEAKY = 0.35  # of validation words; the bundled list has 0.15
TRUSTED_VALIDATION_WORDS = 200
RARE = 5  # a character seen fewer times than this in training is barely learnt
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
    """What would make the figures misleading."""
    found: list[DataWarning] = [SuspectContent(text) for text in data.warnings]
    if data.is_text:
        tokens = sum(fold.size("val") for fold in data.folds)
        short = f"The validation split is too small to trust: {tokens:,} tokens. Give more text."
        return [*found, SmallValidation(short)] if tokens < TRUSTED_TOKENS else found
    val, known = data.words("val"), set(data.words("train"))
    if (leaked := sum(word in known for word in val)) > LEAKY * len(val):
        share = f"{leaked:,} of the {len(val):,} validation words are"
        share = "Every validation word is" if leaked == len(val) else share
        found.append(
            LeakyValidation(
                f"{share} also in training, so the score rewards memorising. data.split=grouped "
                "keeps a word's copies together; with files of your own, remove the overlap."
            )
        )
    distinct = len({word for fold in data.folds for word in fold.words("val")})
    if distinct < TRUSTED_VALIDATION_WORDS:
        found.append(
            SmallValidation(
                "The validation split is too small to trust: "
                f"{counted(distinct, 'distinct word')}. "
                "More words are steadier, and so is data.folds=10 if you have no data.val_path."
            )
        )
    return found


def _examples(data: Dataset) -> list[tuple[str, str]]:
    """The first context-to-target examples, with a list's boundary shown as a dot."""
    count = 8 if data.is_text else min(8, int(np.argmin(data.tokens)) + 1)
    shown = [data.vocabulary.tokens[t] or "." for t in [0, 0, 0, *data.tokens[:count].tolist()]]
    return [(data.vocabulary.join(shown[i : i + 3]), shown[i + 3]) for i in range(len(shown) - 3)]


def audit(data: Dataset) -> Audit:
    """A text's "words" are its tokens, and it has no duplicates."""
    counts = np.bincount(data.tokens[data.spans["train"]], minlength=data.vocab)[1:]
    sizes: dict[str, int] = {split: data.size(split) for split in SPLITS}
    words, leaked, duplicates, lengths = sizes, {}, 0, np.ones(1)
    if not data.is_text:
        parts: dict[str, list[str]] = {split: data.words(split) for split in SPLITS}
        words, seen = {split: len(part) for split, part in parts.items()}, set(parts.pop("train"))
        leaked = {split: sum(word in seen for word in part) for split, part in parts.items()}
        lengths = data.position[data.tokens == 0]
        duplicates = len(lengths) - len(seen.union(*parts.values()))
    rare = [token for token, count in zip(data.alphabet, counts, strict=True) if count < RARE]
    return {
        "unit": data.vocabulary.unit,
        "kind": "text" if data.is_text else "list",
        "words": sum(words.values()),
        "duplicates": duplicates,
        "split_words": words,
        "split_examples": sizes,
        "also_in_train": leaked,
        "alphabet": data.alphabet,
        "character_counts": counts.tolist(),
        "rare": "" if data.vocabulary.of_words else "".join(rare),
        "lengths": {
            "min": int(lengths.min()),
            "median": float(np.median(lengths)),
            "max": int(lengths.max()),
        },
        "examples": _examples(data),
        "warning": "\n".join(map(str, warnings(data))) or None,
    }
