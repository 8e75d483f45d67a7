"""Spelling and pronouncing dictionaries, whose lines hold more than their words."""

import re
from collections.abc import Iterator
from statistics import median

from lmexp.data.readers.delimited import NEARLY_ALL, spread_sample
from lmexp.data.readers.table import Row

# A spelling dictionary is as Hunspell's: a count, and then `word/FLAGS po:noun` on each line.
_COUNT_LINE = re.compile(r"\s*(\d+)\s*(#.*)?")
_FLAGGED = re.compile(r"[^/\t]*[^\W\d][^/\t]*/[^\s/]+(\s.*)?")
_END_OF_WORD = re.compile(r"(?<!\\)/|\t|\s+[a-z]{2}:|\s+#")
_SPELLING_COMMENT = ("\t", "#", "/")
FLAGGED_SHARE = 0.1  # of its lines, at least; many entries have no flags
COUNT_TOLERANCE = 0.2  # Hunspell asks only for a rough count

# A pronouncing dictionary is as CMUdict: `word W ER1 D`, and `word(2) ...` for a variant.
_PRONOUNCING_COMMENT = (";;;", "## ")
_VARIANT = re.compile(r".+\(\d+\)")
_SIGN_OF_TABLE = re.compile(r"[\t;,|]|\s\S+\s\s")  # a delimiter, or aligning spaces beyond the word
MAX_SOUND_LENGTH = 4  # characters in the symbol of a sound, such as AH0 or t͡ʃʰ
MIN_SOUNDS = 3  # in a typical word


def is_spelling_dictionary(lines: list[str], suffix: str) -> bool:
    """Say whether two of three things show it: the file's suffix, its count and its flags."""
    count = _COUNT_LINE.fullmatch(lines[0])
    if not count and suffix != ".dic":
        return False
    sample = spread_sample(lines)
    flagged = sum(1 for line in sample if "/" in line and _FLAGGED.fullmatch(line[:200]))
    has_flags = flagged > FLAGGED_SHARE * len(sample)
    if not count:
        return has_flags
    if suffix == ".dic":
        return True
    # A first line such as 2017 may be a header, so elsewhere the count has to be about right.
    entries = sum(1 for line in lines if line.strip())
    return has_flags and abs(float(count[1]) - entries) <= COUNT_TOLERANCE * entries


def spelling_rows(lines: list[str], skipped: int) -> Iterator[Row]:
    """Yield each entry's word alone, from all the lines of a spelling dictionary."""
    if _COUNT_LINE.fullmatch(lines[0]):
        skipped = max(skipped, 1)
    for number, line in enumerate(lines[skipped:], skipped + 1):
        if line.startswith(_SPELLING_COMMENT):
            continue
        word = _END_OF_WORD.split(line, maxsplit=1)[0]
        yield Row(number, [word.replace("\\/", "/")])


def is_pronouncing_dictionary(lines: list[str]) -> bool:
    """Say whether the lines are each a word of its own, and then short symbols from a small set."""
    sample = [line for line in spread_sample(lines) if not line.startswith(_PRONOUNCING_COMMENT)]
    entries = [line.split() for line in sample]
    if not entries or median(map(len, entries)) - 1 < MIN_SOUNDS:
        return False
    tabular = sum(1 for line in sample if _SIGN_OF_TABLE.search(line.strip()))
    if tabular > (1 - NEARLY_ALL) * len(sample):
        return False

    sounds = [sound for entry in entries for sound in entry[1:]]
    symbols = set(sounds)
    well_formed = sum(map(_may_be_sound, sounds))
    own_words = {entry[0] for entry in entries} - symbols
    return (
        well_formed > NEARLY_ALL * len(sounds)
        and len(symbols) < len(sounds) / 3
        and len(own_words) > len(entries) / 2
        and not _is_one_width(entries)
    )


def _may_be_sound(symbol: str) -> bool:
    return len(symbol) <= MAX_SOUND_LENGTH and not symbol.isdigit()


def _is_one_width(entries: list[list[str]]) -> bool:
    """Say whether all rows have as many cells, as a table's do and a dictionary's do not."""
    return len({len(entry) for entry in entries}) == 1


def pronouncing_rows(lines: list[str], skipped: int) -> Iterator[Row]:
    """Yield rows of a word and its sounds. A variant's word has come before, so it is empty."""
    for number, line in enumerate(lines, skipped + 1):
        if not line.strip() or line.startswith(_PRONOUNCING_COMMENT):
            continue
        entry = line.partition(" # ")[0]
        word, _, sounds = entry.strip().partition(" ")
        if _VARIANT.fullmatch(word):
            word = ""
        yield Row(number, [word, sounds])
