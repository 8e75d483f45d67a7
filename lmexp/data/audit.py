"""What is worth knowing about a word list before training on it."""

from typing import TypedDict

import numpy as np

from lmexp.data.dataset import SPLITS, Dataset

TRUSTED_VALIDATION_WORDS = 200
RARE = 5  # a character seen fewer times than this in training is barely learnt


class Lengths(TypedDict):
    min: int
    median: float
    max: int


class Facts(TypedDict):
    words: int
    duplicates: int
    split_words: dict[str, int]
    split_examples: dict[str, int]
    also_in_train: dict[str, int]
    alphabet: str
    character_counts: list[int]
    rare: str
    lengths: Lengths
    examples: list[tuple[str, str]]
    warning: str | None


def small_validation_warning(data: Dataset) -> str | None:
    words = sum(np.count_nonzero(f.tokens[f.spans["val"]] == 0) for f in data.folds)
    if words >= TRUSTED_VALIDATION_WORDS:
        return None
    return (
        f"The validation split is too small to trust: {words} words. data.folds=10, or a list of "
        f"{10 * TRUSTED_VALIDATION_WORDS:,} words, gives steadier figures."
    )


def examples(word: str, block_size: int) -> list[tuple[str, str]]:
    """The word's context-to-target examples, with the boundary shown as a dot."""
    padded = "." * block_size + word + "."
    return [(padded[i : i + block_size], padded[i + block_size]) for i in range(len(word) + 1)]


def audit(data: Dataset) -> Facts:
    words = {split: data.words(split) for split in SPLITS}
    seen = set(words["train"])
    leaked: dict[str, int] = {
        split: sum(word in seen for word in words[split]) for split in SPLITS[1:]
    }
    seen.update(words["val"], words["test"])
    lengths = data.position[data.tokens == 0]
    counts = np.bincount(data.tokens[data.spans["train"]], minlength=data.vocab)[1:]
    return {
        "words": len(lengths),
        "duplicates": len(lengths) - len(seen),
        "split_words": {split: len(words[split]) for split in SPLITS},
        "split_examples": {split: data.size(split) for split in SPLITS},
        "also_in_train": leaked,
        "alphabet": data.alphabet,
        "character_counts": counts.tolist(),
        "rare": "".join(c for c, count in zip(data.alphabet, counts, strict=True) if count < RARE),
        "lengths": {
            "min": int(lengths.min()),
            "median": float(np.median(lengths)),
            "max": int(lengths.max()),
        },
        "examples": examples(words["train"][0], 3)[:8],
        "warning": small_validation_warning(data),
    }
