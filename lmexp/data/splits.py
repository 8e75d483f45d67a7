"""From the data settings to a Dataset: read the files, and split them."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lmexp.data import corpus, files
from lmexp.data.dataset import SPLITS, Array, Dataset, encode, stream, token_counts
from lmexp.data.numbering import alphabet_of, number_texts
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec


class Fold(NamedTuple):
    """The indices of the items in each split. An item is a list's word, or a text's token."""

    train: Array
    val: Array
    test: Array


class Supplied(NamedTuple):
    """How many items came from data.val_path and data.test_path. They follow the main file's."""

    val: int = 0
    test: int = 0


NONE_SUPPLIED = Supplied()


@lru_cache(maxsize=16)
def load(spec: DataSpec) -> Dataset:
    """Read and split the words that these settings name."""
    path = files.locate(spec)
    main = corpus.read(path, spec)
    val = _read_if_given(spec.val_path, spec)
    test = _read_if_given(spec.test_path, spec)

    if spec.kind == "text":
        texts = ["\n".join(part.words) for part in (main, val, test)]
        data = _from_texts(texts, path, spec)
    else:
        words = main.words + val.words + test.words
        files.check_memory(path, len(words) + sum(map(len, words)))
        data = from_words(
            words,
            spec.split_seed,
            grouped=spec.split == "grouped",
            folds=spec.folds,
            fraction=spec.fraction,
            weights=None if spec.weight is None else main.weights + val.weights + test.weights,
            supplied=Supplied(len(val.words), len(test.words)),
        )
    return replace(data, warnings=(*main.warnings, *val.warnings, *test.warnings))


def _read_if_given(path: str | None, spec: DataSpec) -> corpus.Corpus:
    if not path:
        return corpus.Corpus()
    supplied = corpus.read(Path(path).expanduser(), spec)
    # An empty file would pass for none, and its split would silently come from the main file.
    if not any(text.strip() for text in supplied.words):
        raise LmexpError(f"{path} is empty. Fill it, or remove the setting that names it.")
    return supplied


def from_words(
    words: list[str],
    seed: int,
    grouped: bool = False,
    folds: int = 1,
    fraction: float = 1.0,
    weights: Sequence[float] | None = None,
    supplied: Supplied = NONE_SUPPLIED,
) -> Dataset:
    """Shuffle and split a list. Return its first fold, which has the others as `later_folds`.

    With `grouped`, all the copies of a word go into one split. `words` ends with those that were
    `supplied` for validation and test, which are not shuffled.
    """
    alphabet = alphabet_of(set("".join(words)))
    main_count = len(words) - sum(supplied)
    if grouped:
        groups = _copies_of_each(words[:main_count])
        folds_of_groups = _shuffled_folds(len(groups), seed, supplied, folds, are_groups=True)
        # The folds number the supplied words after the groups, so each becomes a group of one.
        groups += [[index] for index in range(main_count, len(words))]
        every_fold = [_ungrouped(fold, groups) for fold in folds_of_groups]
    else:
        every_fold = _shuffled_folds(main_count, seed, supplied, folds, are_groups=False)

    scored_on = _hash_of_words(words, weights, every_fold)
    datasets = []
    for fold in every_fold:
        datasets.append(
            _encode_fold(words, weights, _with_training_share(fold, fraction), alphabet)
        )
    return _as_one_dataset(datasets, scored_on, fraction)


def _copies_of_each(words: list[str]) -> list[list[int]]:
    """Return the indices at which each distinct word stands."""
    indices = defaultdict(list)
    for index, word in enumerate(words):
        indices[word].append(index)
    return list(indices.values())


def _ungrouped(fold: Fold, groups: list[list[int]]) -> Fold:
    """Turn a fold of groups into one of the words in them."""
    parts = []
    for group_numbers in fold:
        indices = [index for number in group_numbers for index in groups[number]]
        parts.append(np.array(indices, int))
    return Fold(*parts)


def _shuffled_folds(
    count: int, seed: int, supplied: Supplied, folds: int, are_groups: bool
) -> list[Fold]:
    """Shuffle `count` items and cut them 80/10/10, as makemore does, so that its figures apply."""
    order = list(range(count))
    random.Random(seed).shuffle(order)
    every_fold = _cut(np.array(order), int(0.8 * count), int(0.9 * count), supplied, folds)

    for fold in every_fold:
        lacks_test = len(fold.test) == 0 and not any(supplied)
        if len(fold.train) == 0 or len(fold.val) == 0 or lacks_test:
            size = f"{count} distinct" if are_groups else str(count)
            raise LmexpError(
                f"Too few words for train, validation and test splits: the list has {size}. "
                f"Give it at least {max(10, 2 * folds)}, and thousands for figures to trust."
            )
    return every_fold


def _encode_fold(
    words: list[str], weights: Sequence[float] | None, fold: Fold, alphabet: str
) -> Dataset:
    parts = {}
    for split, indices in zip(SPLITS, fold, strict=True):
        parts[split] = [words[index] for index in indices.tolist()]
    data = encode(parts, alphabet)
    if weights is None:
        return data
    word_weights = np.take(weights, np.concatenate(fold))
    lengths = [length for part in parts.values() for length in token_counts(part)]
    return replace(data, weight=np.repeat(word_weights, lengths))


def _hash_of_words(words: list[str], weights: Sequence[float] | None, folds: list[Fold]) -> str:
    """Hash what each split of each fold holds. Runs that share the hash can be compared."""
    content = []
    for fold in folds:
        for indices in fold:
            content.append("".join(f"{words[index]}\0" for index in indices.tolist()))
    if weights is not None:
        ordered_weights = np.take(weights, np.concatenate(folds[0])).astype(float)
        content.append(ordered_weights.tobytes().hex())
    return _hash(content)


def _from_texts(texts: list[str], path: Path, spec: DataSpec) -> Dataset:
    """Split a text in order. `texts` are the main one and those of val_path and test_path."""
    vocabulary, (main, val, test) = number_texts(texts, spec)
    tokens = np.concatenate([main, val, test])
    files.check_memory(path, len(tokens))
    every_fold = _ordered_folds(len(main), Supplied(len(val), len(test)), path, spec)

    content = [*vocabulary.tokens, spec.unit]
    datasets = []
    for fold in every_fold:
        content += [hashlib.sha256(tokens[indices].data).hexdigest() for indices in fold]
        kept = _with_training_share(fold, spec.fraction)
        parts = {split: tokens[indices] for split, indices in zip(SPLITS, kept, strict=True)}
        datasets.append(stream(parts, vocabulary))
    return _as_one_dataset(datasets, _hash(content), spec.fraction)


def _ordered_folds(count: int, supplied: Supplied, path: Path, spec: DataSpec) -> list[Fold]:
    """Cut `count` tokens where data.train_size and data.val_size say."""
    train_size = _in_tokens(spec.train_size, count)
    val_size = _in_tokens(spec.val_size, count)
    test_start = int(train_size + val_size + 1e-6)  # shares that add up to 1 must reach the end
    order = np.arange(count, dtype=np.int32)
    every_fold = _cut(order, int(train_size), test_start, supplied, spec.folds)

    overruns = test_start > count and not supplied.val
    if overruns or any(len(fold.train) < 2 or len(fold.val) < 2 for fold in every_fold):
        raise LmexpError(
            f"{path} has {count:,} tokens, too few for data.train_size={spec.train_size:g} and "
            f"data.val_size={spec.val_size:g}. Give a longer text, or lower those."
        )
    return every_fold


def _in_tokens(size: float, total: int) -> float:
    """Return a size in tokens. Up to 1 it is given as a share of the total."""
    return size * total if size <= 1 else size


def _cut(
    order: Array, val_start: int, test_start: int, supplied: Supplied, folds: int
) -> list[Fold]:
    """Cut the main file's items, in this order, into splits. Supplied items replace their split.

    With several folds, the items before the test split take turns to validate, from the last.
    """
    main_count = len(order)
    if supplied.val:  # all of the main file trains, and without a test file there is no test split
        val_start = main_count
        test_start = main_count + supplied.val
    elif supplied.test:  # the validation split moves to the end of the main file
        val_start = main_count - (test_start - val_start)
        test_start = main_count
    supplied_items = np.arange(main_count, main_count + sum(supplied), dtype=order.dtype)
    order = np.concatenate([order, supplied_items])

    if folds == 1:
        edges = [val_start, test_start]
    else:
        edges = [test_start * number // folds for number in range(folds + 1)]
    every_fold = []
    for start, stop in reversed(list(pairwise(edges))):
        train = np.concatenate([order[:start], order[stop:test_start]])
        every_fold.append(Fold(train, val=order[start:stop], test=order[test_start:]))
    return every_fold


def _with_training_share(fold: Fold, fraction: float) -> Fold:
    """Keep only this share of the fold's training items, as data.fraction asks."""
    kept = max(2, round(fraction * len(fold.train)))
    return fold._replace(train=fold.train[:kept])


def _as_one_dataset(folds: list[Dataset], scored_on: str, fraction: float) -> Dataset:
    """Give the folds their ids, and return the first with the others inside it.

    data.fraction changes the id of the data, but not `scored_on`, since it leaves validation alone.
    """
    data_id = scored_on if fraction == 1 else _hash([scored_on, str(fraction)])
    first, *later = [replace(fold, id=data_id, scored_on=scored_on) for fold in folds]
    return replace(first, later_folds=tuple(later))


def _hash(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]
