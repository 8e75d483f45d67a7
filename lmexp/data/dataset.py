"""Words, split three ways and laid end to end as tokens."""

import hashlib
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lmexp.data.corpus import read_words
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec

Array = NDArray[Any]
Split = Literal["train", "val", "test", "stop"]  # only `Dataset.holding_out` has the last
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MAX_VOCABULARY = 20_000
WITNESSES = 16


@dataclass(frozen=True, eq=False)
class Dataset:
    """Each token is one example's target; token 0 ends a word. No word is padded."""

    id: str  # a hash of the three splits' words
    scored_on: str  # the same but for data.fraction; runs that share it can be compared
    alphabet: str  # character i has token i + 1
    tokens: Array  # [examples] train, then val, then test
    position: Array  # [examples] how many characters of its word precede each token
    spans: dict[Split, slice]
    later_folds: tuple["Dataset", ...] = ()

    @property
    def folds(self) -> tuple["Dataset", ...]:
        return self, *self.later_folds

    @property
    def vocab(self) -> int:
        return len(self.alphabet) + 1

    def size(self, split: Split) -> int:
        return len(self.tokens[self.spans[split]])

    def words(self, split: Split) -> list[str]:
        points = _code_points("\0" + self.alphabet)[self.tokens[self.spans[split]]]
        return points.tobytes().decode("utf-32-le").split("\0")[:-1]

    @cached_property
    def val_word(self) -> Array:
        """[val examples] Each one's word, numbered by first appearance; copies share a number."""
        words = self.words("val")
        numbers = {word: i for i, word in enumerate(dict.fromkeys(words))}
        return np.repeat([numbers[word] for word in words], [len(word) + 1 for word in words])

    @cached_property
    def known(self) -> set[str]:
        return {word for split in SPLITS for word in self.words(split)}

    @cached_property
    def witnesses(self) -> list[str]:
        """A few validation words. A run keeps them, to show that its model still scores alike."""
        return list(dict.fromkeys(self.words("val")))[:WITNESSES]

    @cached_property
    def holding_out(self) -> "Dataset":
        """With the last tenth of the training words as "stop", for the choices that a run makes."""
        ends = np.flatnonzero(self.tokens[self.spans["train"]] == 0) + 1
        kept = max(1, int(0.9 * len(ends)))
        cut, end = int(ends[kept - 1]), int(ends[-1])
        stop = slice(cut if cut < end else 0, end)  # a single word has to serve as both
        return replace(self, spans=self.spans | {"train": slice(0, cut), "stop": stop})

    def back(self, distance: int, span: slice) -> Array:
        """The token `distance` places before each one in `span`; 0 before the word's start."""
        return np.roll(self.tokens[span], distance) * (self.position[span] >= distance)


@lru_cache(maxsize=16)
def load(spec: DataSpec) -> Dataset:
    grouped = spec.split == "grouped"
    return from_words(read_words(spec), spec.split_seed, grouped, spec.folds, spec.fraction)


def from_words(
    words: list[str], seed: int, grouped: bool = False, folds: int = 1, fraction: float = 1.0
) -> Dataset:
    """The first fold, which holds the others."""
    alphabet = "".join(sorted(set("".join(words))))
    if len(alphabet) > MAX_VOCABULARY:
        raise LmexpError(
            f"The word list has {len(alphabet):,} different characters, and the limit is "
            f"{MAX_VOCABULARY:,}. Remove the words with the rarest ones, or check data.encoding."
        )
    splits = _split(words, seed, grouped, folds)
    scored_on = name = _hash(["\0".join(part) + "\0" for fold in splits for part in fold])
    if fraction < 1:
        name = _hash([scored_on, str(fraction)])
        splits = [[train[: max(2, round(fraction * len(train)))], *rest] for train, *rest in splits]
    first, *later = (
        replace(
            encode(dict(zip(SPLITS, fold, strict=True)), alphabet), id=name, scored_on=scored_on
        )
        for fold in splits
    )
    return replace(first, later_folds=tuple(later))


def encode(parts: dict[Split, Sequence[str]], alphabet: str) -> Dataset:
    """These words as tokens. Their characters must all be in the alphabet."""
    texts = ["\0".join([*part, ""]) for part in parts.values()]
    known = _code_points("\0" + alphabet)
    numbers = np.zeros(known.max() + 1, np.uint16)
    numbers[known] = np.arange(len(known))
    tokens = numbers[_code_points("".join(texts))]
    lengths = np.diff(np.flatnonzero(tokens == 0), prepend=-1)
    starts = (lengths.cumsum() - lengths).astype(np.int32)
    position = np.arange(len(tokens), dtype=np.int32) - np.repeat(starts, lengths)
    edges = np.cumsum([0, *map(len, texts)]).tolist()
    spans = {split: slice(edges[i], edges[i + 1]) for i, split in enumerate(parts)}
    return Dataset("", "", alphabet, tokens, position.astype(np.uint16), spans)


def _hash(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def _split(words: list[str], seed: int, grouped: bool, folds: int) -> list[list[list[str]]]:
    """Each fold's training, validation and test words."""
    copies = Counter(words if grouped else ())
    units = list(copies or words)
    random.Random(seed).shuffle(units)
    val, test = int(0.8 * len(units)), int(0.9 * len(units))
    edges = [val, test] if folds == 1 else [test * i // folds for i in range(folds + 1)]
    splits = [
        [units[:start] + units[stop:test], units[start:stop], units[test:]]
        for start, stop in reversed(list(pairwise(edges)))
    ]
    if not all(part for fold in splits for part in fold):
        count = f"{len(units)} distinct" if grouped else len(units)
        raise LmexpError(
            f"Too few words for train, validation and test splits: the list has {count}. "
            f"Give it at least {max(10, 2 * folds)}, and thousands for figures to trust."
        )
    if not grouped:
        return splits
    return [[[w for w in part for _ in range(copies[w])] for part in fold] for fold in splits]


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
