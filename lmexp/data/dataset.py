"""Tokens and their numbers, and a list or a text, split three ways and laid end to end as those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lmexp.data.vocabulary import Vocabulary

Array = NDArray[Any]
Split = Literal["train", "val", "test", "stop", "seen"]  # the last two are parts of the first
SPLITS: tuple[Split, ...] = ("train", "val", "test")
WITNESSES = 16
SEEN_TOKENS = 50_000  # of a text, for its train NLL
BLOCKS, BLOCK_TOKENS = 50, 200  # the most blocks of a text, and the least tokens in one


@dataclass(frozen=True, eq=False)
class Dataset:
    """Each token is one example's target. No word is padded."""

    id: str  # a hash of the three splits
    scored_on: str  # the same but for data.fraction; runs that share it can be compared
    vocabulary: Vocabulary
    tokens: Array  # [examples] train, then val, then test
    position: Array  # [examples] how many tokens of its word, or of a text's split, precede each
    spans: dict[Split, slice]
    weight: Array | None = None  # [examples] its word's count
    later_folds: tuple["Dataset", ...] = ()
    warnings: tuple[str, ...] = ()  # from reading the files

    @property
    def folds(self) -> tuple["Dataset", ...]:
        return self, *self.later_folds

    @property
    def alphabet(self) -> Sequence[str]:
        return self.vocabulary.alphabet

    @property
    def vocab(self) -> int:
        return len(self.alphabet) + 1

    @property
    def is_text(self) -> bool:
        return bool(self.vocabulary.boundary)

    def size(self, split: Split) -> int:
        return len(self.tokens[self.spans[split]])

    def weights(self, split: Split) -> Array | None:
        return None if self.weight is None else self.weight[self.spans[split]]

    def mass(self, split: Split) -> float:
        """Its tokens, each counted by its weight."""
        weights = self.weights(split)
        return self.size(split) if weights is None else float(weights.sum())

    def mean(self, values: Array, split: Split) -> float:
        return float(np.average(np.asarray(values, float), weights=self.weights(split)))

    def words(self, split: Split) -> list[str]:
        """A text's are its tokens."""
        if self.is_text:
            return [self.vocabulary.tokens[t] for t in self.tokens[self.spans[split]].tolist()]
        points = code_points("".join(["\0", *self.alphabet]))[self.tokens[self.spans[split]]]
        return points.tobytes().decode("utf-32-le").split("\0")[:-1]

    @cached_property
    def val_word(self) -> Array:
        """[val examples] The independent unit that each is in: its word, numbered by first
        appearance with copies sharing a number, or its block of a text."""
        if self.is_text:
            size = self.size("val")
            return np.arange(size) * np.clip(size // BLOCK_TOKENS, 2, BLOCKS) // size
        words = self.words("val")
        numbers = {word: i for i, word in enumerate(dict.fromkeys(words))}
        return np.repeat([numbers[word] for word in words], [len(word) + 1 for word in words])

    @cached_property
    def word_tokens(self) -> Array:
        return self.by_word(1)

    def by_word(self, values: Array | float) -> Array:
        """Weighted sums of the validation examples' values, over each of those units."""
        weights = self.weights("val")
        return np.bincount(
            self.val_word, values * (np.ones(self.size("val")) if weights is None else weights)
        )

    @cached_property
    def known(self) -> set[str]:
        return {word for split in SPLITS for word in self.words(split)}

    @cached_property
    def witnesses(self) -> list[str]:
        """A few validation words. A run keeps them, to show that its model still scores alike."""
        words = self.words("val")
        return (words if self.is_text else list(dict.fromkeys(words)))[:WITNESSES]

    @cached_property
    def holding_out(self) -> "Dataset":
        """With the last tenth of the training words as "stop", for the choices that a run makes."""
        ends = np.flatnonzero((self.tokens[self.spans["train"]] == 0) | self.is_text) + 1
        kept = max(1, int(0.9 * len(ends)))
        cut, end = int(ends[kept - 1]), int(ends[-1])
        stop = slice(cut if cut < end else 0, end)  # a single word has to serve as both
        parts: dict[Split, slice] = {"train": slice(0, cut), "stop": stop}
        return replace(self, spans=self.spans | parts | {"seen": slice(0, min(cut, SEEN_TOKENS))})

    def pick(self, uniform: Array) -> Array:
        """Training examples for these random 32-bit numbers, each as likely as its weight."""
        if self.weight is None:
            return (uniform * self.size("train") >> 32).view(np.int64)
        running = self._running_weight
        return running.searchsorted(uniform / 2**32 * running[-1], "right")

    @cached_property
    def _running_weight(self) -> Array:
        assert self.weight is not None
        return self.weight[self.spans["train"]].cumsum()

    def sample(self, size: int) -> "Dataset":
        """About `size` tokens of the training split."""
        if self.is_text:
            return stream({"train": self.tokens[: min(size, self.size("train"))]}, self.vocabulary)
        every = max(1, self.size("train") // size)
        return encode({"train": self.words("train")[::every]}, self.alphabet)

    def back(self, distance: int, span: slice) -> Array:
        """The token `distance` places before each one in `span`; 0 before the start."""
        before = self.tokens[max(span.start - distance, 0) : max(span.stop - distance, 0)]
        padded = np.pad(before, (span.stop - span.start - len(before), 0))
        return padded * (self.position[span] >= distance)


def _spans(sizes: Mapping[Split, int]) -> dict[Split, slice]:
    edges = np.cumsum([0, *sizes.values()]).tolist()
    return {split: slice(edges[i], edges[i + 1]) for i, split in enumerate(sizes)}


def encode(parts: Mapping[Split, Sequence[str]], alphabet: Sequence[str]) -> Dataset:
    """A list's words as tokens. Their characters must all be in the alphabet."""
    texts = {split: "\0".join([*part, ""]) for split, part in parts.items()}
    known = code_points("".join(["\0", *alphabet]))
    numbers = np.zeros(known.max() + 1, np.uint16)
    numbers[known] = np.arange(len(known))
    tokens = numbers[code_points("".join(texts.values()))]
    lengths = np.diff(np.flatnonzero(tokens == 0), prepend=-1)
    starts = (lengths.cumsum() - lengths).astype(np.int32)
    position = np.arange(len(tokens), dtype=np.int32) - np.repeat(starts, lengths)
    spans = _spans({split: len(text) for split, text in texts.items()})
    return Dataset("", "", Vocabulary(alphabet), tokens, position.astype(np.uint16), spans)


def stream(parts: Mapping[Split, Array], vocabulary: Vocabulary) -> Dataset:
    """A text's parts, none of which sees another."""
    position = [np.arange(len(part), dtype=np.int32).clip(max=2**16 - 1) for part in parts.values()]
    spans = _spans({split: len(part) for split, part in parts.items()})
    spans["seen"] = slice(0, min(len(parts.get("train", ())), SEEN_TOKENS))
    tokens = np.concatenate([*parts.values()]).astype(np.uint16)
    return Dataset("", "", vocabulary, tokens, np.concatenate(position).astype(np.uint16), spans)


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
