"""Tokens and their numbers."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

UNKNOWN = "<unk>"
_WORD = re.compile(r"<unk>|\w+(?:['’-]\w+)*|\S")  # noqa: RUF001


def normalise(text: str, lowercase: bool) -> str:
    return unicodedata.normalize("NFC", text.lower() if lowercase else text)


def boundary_of(settings: Mapping[str, object]) -> str:
    """Token 0, which also pads a context. A list's ends a word, and a text's is its line end,
    or the full stop in Brown, which has no lines."""
    if settings["data.kind"] == "list":
        return ""
    return "." if settings["data.format"] == "brown" else "\n"


def words_of(text: str, whole: Mapping[str, int] | None = None) -> list[str]:
    """Words, marks and line ends. What stands between spaces is kept if it is in `whole`."""
    chunks = re.findall(r"\S+|\n", text)
    known = whole or {}
    return [w for c in chunks for w in ([c] if c in known or c == "\n" else _WORD.findall(c))]


@dataclass(frozen=True)
class Vocabulary:
    alphabet: Sequence[str]  # token i + 1 is its item i; a str, unless the tokens are words
    boundary: str = ""
    lowercase: bool = False

    @classmethod
    def of(cls, alphabet: Sequence[str], settings: Mapping[str, object]) -> Self:
        boundary = boundary_of(settings)
        return cls(alphabet, boundary, bool(settings["data.lowercase"]) and not boundary)

    @property
    def of_words(self) -> bool:
        return not isinstance(self.alphabet, str)

    @cached_property
    def tokens(self) -> list[str]:
        return [self.boundary, *self.alphabet]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens)}

    def split(self, text: str) -> list[str]:
        """An unknown word becomes UNKNOWN, and an unknown character stays as it is."""
        text = normalise(text, self.lowercase)
        if not self.of_words:
            return list(text)
        return [word if word in self.numbers else UNKNOWN for word in words_of(text, self.numbers)]

    def join(self, tokens: Sequence[str]) -> str:
        return re.sub(" ?\n ?", "\n", " ".join(tokens)) if self.of_words else "".join(tokens)
