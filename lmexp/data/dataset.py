"""Words, split three ways and laid end to end as tokens."""

import hashlib
import random
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lmexp.data.corpus import read_words
from lmexp.errors import LmexpError
from lmexp.spec import DataSpec

Array = NDArray[Any]
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
MAX_VOCABULARY = 20_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """Each token is one example's target; token 0 ends a word. No word is padded."""

    id: str  # a hash of the three splits' words
    alphabet: str  # character i has token i + 1
    tokens: Array  # [examples] train, then val, then test
    position: Array  # [examples] how many characters of its word precede each token
    spans: dict[Split, slice]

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

    def back(self, distance: int, span: slice) -> Array:
        """The token `distance` places before each one in `span`; 0 before the word's start."""
        return np.roll(self.tokens[span], distance) * (self.position[span] >= distance)


@lru_cache(maxsize=16)
def load(spec: DataSpec) -> Dataset:
    return from_words(read_words(spec), spec.split_seed, spec.split == "grouped")


def from_words(words: list[str], seed: int, grouped: bool = False) -> Dataset:
    parts = _split(words, seed, grouped)
    texts = ["\0".join(part) + "\0" for part in parts]
    points = _code_points("".join(texts))
    present = np.zeros(points.max() + 1, bool)
    present[points] = True
    alphabet = "".join(map(chr, np.flatnonzero(present)[1:]))
    if len(alphabet) > MAX_VOCABULARY:
        raise LmexpError(
            f"The word list has {len(alphabet):,} different characters, and the limit is "
            f"{MAX_VOCABULARY:,}. Remove the words with the rarest ones, or check data.encoding."
        )
    tokens = (present.cumsum() - 1).astype(np.uint16)[points]
    lengths = np.diff(np.flatnonzero(tokens == 0), prepend=-1)
    starts = (lengths.cumsum() - lengths).astype(np.int32)
    position = np.arange(len(tokens), dtype=np.int32) - np.repeat(starts, lengths)
    edges = np.cumsum([0, *map(len, texts)]).tolist()
    return Dataset(
        id=hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12],
        alphabet=alphabet,
        tokens=tokens,
        position=position.astype(np.uint16),
        spans={split: slice(edges[i], edges[i + 1]) for i, split in enumerate(SPLITS)},
    )


def _split(words: list[str], seed: int, grouped: bool) -> list[list[str]]:
    copies = Counter(words if grouped else ())
    units = list(copies or words)
    random.Random(seed).shuffle(units)
    a, b = int(0.8 * len(units)), int(0.9 * len(units))
    parts = [units[:a], units[a:b], units[b:]]
    if not all(parts):
        raise LmexpError(
            f"Too few words for train, validation and test splits: the list has {len(units)}"
            f"{' distinct' * grouped}. Give it at least 10, and thousands for figures to trust."
        )
    return [[w for w in part for _ in range(copies[w])] for part in parts] if grouped else parts


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
