"""A vocabulary for some words or texts, and a text as the numbers of its tokens."""

import re
import sys
from collections import defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array, code_points
from lmexp.data.vocabulary import UNKNOWN, Vocabulary, boundary_of, words_of
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec

MAX_CHARACTERS = 20_000  # in a vocabulary
MAX_WORDS = 65_000
# A text is cut a million characters at a time, since a list of all its words would be large.
_PIECE = re.compile(r".{1,1000000}\S*", re.DOTALL)


class NumberedTexts(NamedTuple):
    vocabulary: Vocabulary
    tokens: list[Array]  # for each text


def alphabet_of(characters: set[str]) -> str:
    """Put the characters in order, unless they are too many."""
    if len(characters) > MAX_CHARACTERS:
        raise LmexpError(
            f"The data has {len(characters):,} different characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Remove the words with the rarest ones, or check data.encoding."
        )
    return "".join(sorted(characters))


def number_texts(texts: list[str], spec: DataSpec) -> NumberedTexts:
    """Cut the texts into the tokens that data.unit asks for, with one vocabulary for all."""
    if spec.unit == "char":
        return _by_character(texts, boundary_of(spec))
    return _by_word(texts, spec)


def _by_character(texts: list[str], boundary: str) -> NumberedTexts:
    alphabet = alphabet_of(set().union(*texts) - {boundary})
    number_of_point = np.zeros(sys.maxunicode + 1, np.uint16)  # the boundary's stays 0
    number_of_point[code_points(alphabet)] = np.arange(1, len(alphabet) + 1)
    tokens = [number_of_point[code_points(text)] for text in texts]
    return NumberedTexts(Vocabulary(alphabet, boundary), tokens)


def _by_word(texts: list[str], spec: DataSpec) -> NumberedTexts:
    """Number the words as they are met, and again once it is known which are too rare."""
    unit = "token" if spec.format == "brown" else spec.unit  # Brown comes tokenised
    first_numbers: dict[str, int] = defaultdict(count().__next__)  # a new word gets the next
    drafts = [_number_as_met(text, unit, first_numbers) for text in texts]

    counts = np.bincount(np.concatenate(drafts)).tolist()
    common = {word for word, number in first_numbers.items() if counts[number] >= spec.min_count}
    boundary = boundary_of(spec)
    alphabet = sorted((common | {UNKNOWN}) - {boundary})
    if len(alphabet) > MAX_WORDS:
        raise LmexpError(
            f"The text has {len(common):,} different words, and the limit is {MAX_WORDS:,}. "
            f"Raise data.min_count above {spec.min_count}."
        )

    vocabulary = Vocabulary(alphabet, boundary, unit=spec.unit)
    unknown = vocabulary.numbers[UNKNOWN]
    final_numbers = [vocabulary.numbers.get(word, unknown) for word in first_numbers]
    renumbering = np.array(final_numbers, np.uint16)
    return NumberedTexts(vocabulary, [renumbering[draft] for draft in drafts])


def _number_as_met(text: str, unit: str, numbers: dict[str, int]) -> Array:
    pieces = [np.zeros(0, np.int32)]  # so that an empty text gives an array too
    for piece in _PIECE.finditer(text):
        words = words_of(piece[0], unit)
        pieces.append(np.array([numbers[word] for word in words], np.int32))
    return np.concatenate(pieces)
