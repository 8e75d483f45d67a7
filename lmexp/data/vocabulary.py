"""How a text is cut into tokens, and how the tokens are numbered."""

import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

UNKNOWN = "<unk>"


def normalise(text: str, lowercase: bool) -> str:
    return unicodedata.normalize("NFC", text.lower() if lowercase else text)


def boundary_of(settings: Mapping[str, object]) -> str:
    """Token 0, which also pads a context. A list's ends a word, and a text's is its line end,
    or the full stop in Brown, which has no lines."""
    if settings["data.kind"] == "list":
        return ""
    return "." if settings["data.format"] == "brown" else "\n"


def words_of(text: str, unit: str, legacy: bool, whole: Container[str] = ()) -> list[str]:
    """Words, marks and line ends. What stands between spaces is kept if it is in `whole`."""
    chunks = re.findall(r"\S+|\n", text)
    if unit == "token":
        return chunks
    # Python's \w lacks combining marks, such as Hindi's vowel signs, and the joiners.
    marks = (c for c in set(text) if unicodedata.category(c)[0] == "M" or c in "\u200c\u200d")
    letters = rf"\w[\w{'' if legacy else ''.join(sorted(marks))}]*"
    word = re.compile(rf"<unk>|{letters}(?:['’-]{letters})*|\S|\n")  # noqa: RUF001
    return [w for chunk in chunks for w in ([chunk] if chunk in whole else word.findall(chunk))]


@dataclass(frozen=True)
class Vocabulary:
    alphabet: Sequence[str]  # token i + 1 is its item i; a str, unless the tokens are words
    boundary: str = ""
    lowercase: bool = False
    unit: str = "char"
    legacy: bool = False

    @classmethod
    def of(cls, alphabet: Sequence[str], settings: Mapping[str, Any]) -> Self:
        boundary = boundary_of(settings)
        lowercase = settings["data.lowercase"] and not boundary
        return cls(alphabet, boundary, lowercase, settings["data.unit"], settings["data.legacy"])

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
        words = words_of(text, self.unit, self.legacy, self.numbers)
        return [word if word in self.numbers else UNKNOWN for word in words]

    def join(self, tokens: Sequence[str]) -> str:
        return re.sub(" ?\n ?", "\n", " ".join(tokens)) if self.of_words else "".join(tokens)
