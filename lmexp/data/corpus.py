"""From a file to a list of words."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from lmexp.data import clutter, files, tables
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec

MAX_WORD_LENGTH = 10_000
_PROSE = "If it is running text, set data.kind=text."


@dataclass
class Corpus:
    words: list[str]
    weights: list[float] | None
    warnings: list[str]


def normalise(text: str, lowercase: bool) -> str:
    return unicodedata.normalize("NFC", text.lower() if lowercase else text)


def read_list(path: Path, spec: DataSpec) -> Corpus:
    lines, words, weights = [], [], []
    for line, cell, weight in tables.cells(path, spec):
        if weight and (word := normalise(cell.strip(), spec.lowercase)):
            lines.append(line)
            words.append(word)
            weights.append(weight)
    if spec.strip and words:
        words = clutter.strip(words)
        kept = [i for i, word in enumerate(words) if word]
        lines, words, weights = (
            [lines[i] for i in kept],
            [words[i] for i in kept],
            [weights[i] for i in kept],
        )
    if not words:
        raise LmexpError(f"{path} is empty: it holds no words. Give it one word per line.")
    if len(longest := max(words, key=len)) > MAX_WORD_LENGTH:
        raise LmexpError(
            f"{path} has a word of {len(longest):,} characters ('{longest[:20]}...'), and the "
            f"limit is {MAX_WORD_LENGTH:,}. Give each word its own line. {_PROSE}"
        )
    if files.form(path, spec).startswith("json"):  # whose escapes can spell what is no text
        for line, word in zip(lines, words, strict=True):
            if re.search("[\0\ud800-\udfff]", word):
                raise LmexpError(f"{path}, item {line}: {word!r} is not valid text. Remove it.")
    named = isinstance(spec.column, str) or files.form(path, spec).startswith("json")
    warnings = [f"{path}, {text}" for text in clutter.notice(words, lines, named)]
    return Corpus(words, None if spec.weight is None else weights, warnings)


def read_words(spec: DataSpec) -> list[str]:
    return read_list(files.locate(spec), spec).words
