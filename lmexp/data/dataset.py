"""A list or a text, split three ways and laid end to end as the numbers of its tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lmexp.data.vocabulary import Vocabulary

Array = NDArray[Any]
# Two are parts of "train": "stop" is held out for a run's own choices, and "seen" is the start of
# a text, which gives its train NLL.
Split = Literal["train", "val", "test", "stop", "seen"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
WITNESSES = 16
SEEN_TOKENS = 50_000
MAX_BLOCKS = 50  # into which a text's validation split is cut, for intervals
MIN_BLOCK_TOKENS = 200
MAX_POSITION = 2**16 - 1


@dataclass(frozen=True, eq=False)
class Dataset:
    """The examples of every split. Each token is one example's target, and no word is padded."""

    vocabulary: Vocabulary
    tokens: Array  # [examples] train, then val, then test
    position: Array  # [examples] how many tokens of its word, or of a text's split, precede each
    spans: dict[Split, slice]  # where each split lies in those
    id: str = ""  # a hash of the three splits
    scored_on: str = ""  # the same but for data.fraction; runs that share it can be compared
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
        """The number of different tokens, the boundary included."""
        return len(self.alphabet) + 1

    @property
    def is_text(self) -> bool:
        return bool(self.vocabulary.boundary)

    def size(self, split: Split) -> int:
        """Count a split's examples."""
        return len(self.tokens[self.spans[split]])

    def weights(self, split: Split) -> Array | None:
        """Return the weight of each of a split's examples, or None if they all count once."""
        return None if self.weight is None else self.weight[self.spans[split]]

    def mass(self, split: Split) -> float:
        """Count a split's examples, each by its weight."""
        weights = self.weights(split)
        return self.size(split) if weights is None else float(weights.sum())

    def mean(self, values: Array, split: Split) -> float:
        """Return the weighted mean of one value for each of a split's examples."""
        return float(np.average(np.asarray(values, float), weights=self.weights(split)))

    def words(self, split: Split) -> list[str]:
        """Return a split's words. Those of a text are its tokens."""
        numbers = self.tokens[self.spans[split]]
        if self.is_text:
            return [self.vocabulary.tokens[number] for number in numbers.tolist()]
        points = _code_points_of_tokens(self.alphabet)[numbers]
        ended_words = points.tobytes().decode("utf-32-le")
        return ended_words.split("\0")[:-1]

    @cached_property
    def val_word(self) -> Array:
        """[val examples] The independent unit that each example is in.

        In a list that is its word, numbered by first appearance, and copies share a number. In a
        text it is its block.
        """
        if self.is_text:
            size = self.size("val")
            blocks = np.clip(size // MIN_BLOCK_TOKENS, 2, MAX_BLOCKS)
            return np.arange(size) * blocks // size
        words = self.words("val")
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        return np.repeat([numbers[word] for word in words], token_counts(words))

    @cached_property
    def word_tokens(self) -> Array:
        """[units] The weighted number of tokens in each unit of `val_word`."""
        return self.by_word(1)

    def by_word(self, values: Array | float) -> Array:
        """Sum the validation examples' weighted values over each unit of `val_word`."""
        weights = self.weights("val")
        if weights is None:
            weights = np.ones(self.size("val"))
        return np.bincount(self.val_word, values * weights)

    @cached_property
    def known(self) -> set[str]:
        """The words of all three splits."""
        return {word for split in SPLITS for word in self.words(split)}

    @cached_property
    def witnesses(self) -> list[str]:
        """A few validation words. A run keeps them, to show that its model still scores alike."""
        words = self.words("val")
        if not self.is_text:
            words = list(dict.fromkeys(words))
        return words[:WITNESSES]

    @cached_property
    def holding_out(self) -> "Dataset":
        """The same data, with the last tenth of its training words moved to the split "stop"."""
        end = self.size("train")
        if self.is_text:
            cut = max(1, int(0.9 * end))
        else:
            word_ends = np.flatnonzero(self.tokens[self.spans["train"]] == 0) + 1
            kept_words = max(1, int(0.9 * len(word_ends)))
            cut = int(word_ends[kept_words - 1])
        spans = dict(self.spans)
        spans["train"] = slice(0, cut)
        spans["stop"] = slice(cut if cut < end else 0, end)  # a single word has to serve as both
        spans["seen"] = slice(0, min(cut, SEEN_TOKENS))
        return replace(self, spans=spans)

    def pick(self, uniform: Array) -> Array:
        """Turn random 32-bit numbers into training examples, each as likely as its weight."""
        if self.weight is None:
            scaled = uniform * self.size("train")
            return (scaled >> 32).view(np.int64)
        running = self._running_weight
        return running.searchsorted(uniform / 2**32 * running[-1], "right")

    @cached_property
    def _running_weight(self) -> Array:
        assert self.weight is not None
        return self.weight[self.spans["train"]].cumsum()

    def sample(self, size: int) -> "Dataset":
        """Return about `size` tokens of the training split, as data of their own."""
        if self.is_text:
            opening = self.tokens[: min(size, self.size("train"))]
            return stream({"train": opening}, self.vocabulary)
        stride = max(1, self.size("train") // size)
        return encode({"train": self.words("train")[::stride]}, self.alphabet)

    def back(self, distance: int, span: slice) -> Array:
        """Return the token `distance` places before each in `span`, or 0 before its word starts."""
        start = max(span.start - distance, 0)
        stop = max(span.stop - distance, 0)
        earlier = self.tokens[start:stop]
        missing = span.stop - span.start - len(earlier)
        is_in_same_word = self.position[span] >= distance
        return np.pad(earlier, (missing, 0)) * is_in_same_word  # a mask, which keeps the dtype


def encode(parts: Mapping[Split, Sequence[str]], alphabet: Sequence[str]) -> Dataset:
    """Build a list's data from each split's words. Their characters must be in the alphabet."""
    texts = {split: "\0".join([*words, ""]) for split, words in parts.items()}
    token_points = _code_points_of_tokens(alphabet)
    number_of_point = np.zeros(token_points.max() + 1, np.uint16)
    number_of_point[token_points] = np.arange(len(token_points))
    tokens = number_of_point[code_points("".join(texts.values()))]

    lengths = np.diff(np.flatnonzero(tokens == 0), prepend=-1)  # [words], with the boundary
    starts = (lengths.cumsum() - lengths).astype(np.int32)
    position = np.arange(len(tokens), dtype=np.int32) - np.repeat(starts, lengths)
    spans = _spans({split: len(text) for split, text in texts.items()})
    return Dataset(Vocabulary(alphabet), tokens, position.astype(np.uint16), spans)


def stream(parts: Mapping[Split, Array], vocabulary: Vocabulary) -> Dataset:
    """Build a text's data from each split's tokens. No split's context reaches into another."""
    tokens = np.concatenate(list(parts.values())).astype(np.uint16)
    positions = []
    for part in parts.values():
        counting = np.arange(len(part), dtype=np.int32)
        positions.append(counting.clip(max=MAX_POSITION).astype(np.uint16))
    sizes = {split: len(part) for split, part in parts.items()}
    spans = _spans(sizes)
    spans["seen"] = slice(0, min(sizes.get("train", 0), SEEN_TOKENS))
    return Dataset(vocabulary, tokens, np.concatenate(positions), spans)


def _spans(sizes: Mapping[Split, int]) -> dict[Split, slice]:
    """Lay splits of these sizes end to end."""
    spans = {}
    start = 0
    for split, size in sizes.items():
        spans[split] = slice(start, start + size)
        start += size
    return spans


def token_counts(words: Sequence[str]) -> list[int]:
    """Return each word's number of tokens, which includes the boundary that ends it."""
    return [len(word) + 1 for word in words]


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _code_points_of_tokens(alphabet: Sequence[str]) -> Array:
    """Return the code point of each of a list's tokens. The boundary's is 0, which no word has."""
    return code_points("\0" + "".join(alphabet))
