"""From the data settings to a Dataset: read the files, and split them."""

import hashlib
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from lmexp.data import corpus, dataset, files
from lmexp.data.dataset import SPLITS, Array, Dataset, encode, stream
from lmexp.data.vocabulary import UNKNOWN, Vocabulary, boundary_of, words_of
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec
from lmexp.settings.values import flatten

MAX_CHARACTERS, MAX_WORDS = 20_000, 65_000  # in a vocabulary
Fold = list[Array]  # indices of the training, validation and test items


@lru_cache(maxsize=16)
def load(spec: DataSpec) -> Dataset:
    own = [Path(path).expanduser() if path else None for path in (spec.val_path, spec.test_path)]
    path = files.locate(spec)
    parts = [corpus.read(one, spec) for one in (path, *own)]
    if spec.kind == "text":
        data = _text(path, ["\n".join(part.words) for part in parts], spec)
    else:
        words = [word for part in parts for word in part.words]
        files.check_memory(path, len(words) + sum(map(len, words)))
        weights = None if spec.weight is None else [w for part in parts for w in part.weights]
        how = spec.split_seed, spec.split == "grouped", spec.folds, spec.fraction
        data = from_words(words, *how, weights, given=[len(part.words) for part in parts[1:]])
    return replace(data, warnings=tuple(w for part in parts for w in part.warnings))


def from_words(
    words: list[str],
    seed: int,
    grouped: bool = False,
    folds: int = 1,
    fraction: float = 1.0,
    weights: Sequence[float] | None = None,
    given: Sequence[int] = (0, 0),
) -> Dataset:
    """The first fold, which holds the others. The `given` validation and test words come last."""
    alphabet = _within_limit("".join(sorted(set("".join(words)))))
    own = len(words) - sum(given)
    copies: dict[str, list[int]] = defaultdict(list)
    for i, word in enumerate(words[:own] if grouped else ()):
        copies[word].append(i)
    order = list(range(len(copies) or own))
    random.Random(seed).shuffle(order)  # as makemore does, so that published figures apply
    units = [*copies.values(), *([i] for i in range(own, len(words)))] if grouped else None
    cuts = int(0.8 * len(order)), int(0.9 * len(order))
    splits = _folds(np.array(order), cuts, given, folds)
    if not all(len(part) for fold in splits for part in fold[: 2 if any(given) else 3]):
        count = f"{len(order)} distinct" if grouped else len(order)
        raise LmexpError(
            f"Too few words for train, validation and test splits: the list has {count}. "
            f"Give it at least {max(10, 2 * folds)}, and thousands for figures to trust."
        )
    if units:
        splits = [
            [np.array([i for u in part for i in units[u]], int) for part in f] for f in splits
        ]

    def build(fold: Fold) -> Dataset:
        parts = [[words[i] for i in part.tolist()] for part in fold]
        data = encode(dict(zip(SPLITS, parts, strict=True)), alphabet)
        if weights is None:
            return data
        lengths = [len(word) + 1 for part in parts for word in part]
        return replace(data, weight=np.repeat(np.take(weights, np.concatenate(fold)), lengths))

    texts = ["".join(f"{words[i]}\0" for i in part.tolist()) for fold in splits for part in fold]
    if weights is not None:
        texts.append(np.take(weights, np.concatenate(splits[0])).astype(float).tobytes().hex())
    return _named(map(build, _shortened(splits, fraction)), _hash(texts), fraction)


def _text(path: Path, texts: list[str], spec: DataSpec) -> Dataset:
    boundary = boundary_of(flatten({"data": spec.model_dump()}))
    if spec.unit == "char":
        alphabet = _within_limit("".join(sorted(set().union(*texts) - {boundary})))
        vocabulary = Vocabulary(alphabet, boundary)
        table = np.zeros(0x110000, np.uint16)
        table[dataset.code_points(alphabet)] = np.arange(1, len(alphabet) + 1)
        parts = [table[dataset.code_points(text)] for text in texts]
    else:
        parts, vocabulary = _numbered_words(texts, boundary, spec)
    tokens, own, given = np.concatenate(parts), len(parts[0]), [*map(len, parts[1:])]
    files.check_memory(path, len(tokens))
    train, val = (size * own if size <= 1 else size for size in (spec.train_size, spec.val_size))
    cuts = int(train), int(train + val + 1e-6)
    splits = _folds(np.arange(own, dtype=np.int32), cuts, given, spec.folds)
    if (cuts[1] > own and not given[0]) or min(len(p) for fold in splits for p in fold[:2]) < 2:
        raise LmexpError(
            f"{path} has {own:,} tokens, too few for data.train_size={spec.train_size:g} and "
            f"data.val_size={spec.val_size:g}. Give a longer text, or lower those."
        )
    content = [*vocabulary.tokens, spec.unit]
    content += [hashlib.sha256(tokens[part].data).hexdigest() for fold in splits for part in fold]
    folds = (
        stream(dict(zip(SPLITS, (tokens[part] for part in fold), strict=True)), vocabulary)
        for fold in _shortened(splits, spec.fraction)
    )
    return _named(folds, _hash(content), spec.fraction)


def _numbered_words(
    texts: list[str], boundary: str, spec: DataSpec
) -> tuple[list[Array], Vocabulary]:
    """A million characters at a time, since a list of all the words would be large."""
    met, parts = defaultdict[str, int](), []
    met.default_factory = met.__len__
    for text in texts:
        pieces = (m[0] for m in re.finditer(r"(?s).{1,1000000}\S*", text))
        unit = "token" if spec.format == "brown" else spec.unit
        cut = (words_of(piece, unit, spec.legacy) for piece in pieces)
        numbered = [np.array([met[word] for word in words], np.int32) for words in cut]
        parts.append(np.concatenate([np.zeros(0, np.int32), *numbered]))
    counts = np.bincount(np.concatenate(parts)).tolist()
    common = {word for word, count in zip(met, counts, strict=True) if count >= spec.min_count}
    vocabulary = Vocabulary(sorted((common | {UNKNOWN}) - {boundary}), boundary, unit=spec.unit)
    if len(vocabulary.alphabet) > MAX_WORDS:
        raise LmexpError(
            f"The text has {len(common):,} different words, and the limit is {MAX_WORDS:,}. "
            f"Raise data.min_count above {spec.min_count}."
        )
    numbers = vocabulary.numbers
    table = np.array([numbers.get(word, numbers[UNKNOWN]) for word in met], np.uint16)
    return [table[part] for part in parts], vocabulary


def _within_limit(alphabet: str) -> str:
    if len(alphabet) > MAX_CHARACTERS:
        raise LmexpError(
            f"The data has {len(alphabet):,} different characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Remove the words with the rarest ones, or check data.encoding."
        )
    return alphabet


def _folds(order: Array, cuts: tuple[int, int], given: Sequence[int], folds: int) -> list[Fold]:
    """The items after `order`'s are the user's own validation and test, if there are any."""
    own, (val, test) = len(order), cuts
    if given[0]:  # and without a test file there is no test split
        val, test = own, own + given[0]
    elif given[1]:
        val, test = own - (test - val), own
    order = np.concatenate([order, np.arange(own, own + sum(given), dtype=order.dtype)])
    edges = [val, test] if folds == 1 else [test * i // folds for i in range(folds + 1)]
    return [
        [np.concatenate([order[:start], order[stop:test]]), order[start:stop], order[test:]]
        for start, stop in reversed(list(pairwise(edges)))
    ]


def _shortened(splits: list[Fold], fraction: float) -> list[Fold]:
    return [[train[: max(2, round(fraction * len(train)))], *rest] for train, *rest in splits]


def _named(folds: Iterable[Dataset], scored_on: str, fraction: float) -> Dataset:
    name = scored_on if fraction == 1 else _hash([scored_on, str(fraction)])
    first, *later = (replace(fold, id=name, scored_on=scored_on) for fold in folds)
    return replace(first, later_folds=tuple(later))


def _hash(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]
