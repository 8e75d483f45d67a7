"""How a text is cut into tokens, and how the tokens are numbered."""

import re
import unicodedata
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

from lmexp.settings.spec import DataSpec

UNKNOWN = "<unk>"
_JOINERS = "\u200c\u200d"  # of zero width, inside Persian and Indic words


def normalise(text: str, lowercase: bool) -> str:
    return unicodedata.normalize("NFC", text.lower() if lowercase else text)


def boundary_of(spec: DataSpec) -> str:
    """Return token 0, which also pads a context.

    A list's is empty, and ends a word. A text's is its line end, or the full stop in Brown, which
    has no lines.
    """
    if spec.kind == "list":
        return ""
    return "." if spec.format == "brown" else "\n"


def words_of(
    text: str, unit: str, marks_end_words: bool = False, keep_whole: Container[str] = ()
) -> list[str]:
    """Cut a text into words, punctuation and line ends, or only at white space for unit=token.

    Whatever stands between spaces and is in `keep_whole` is not cut further.
    """
    chunks = re.findall(r"\S+|\n", text)
    if unit == "token":
        return chunks

    marks = "" if marks_end_words else _combining_marks_in(text)
    letters = rf"\w[\w{marks}]*"
    token = re.compile(rf"<unk>|{letters}(?:['’-]{letters})*|\S|\n")  # noqa: RUF001
    words = []
    for chunk in chunks:
        if chunk in keep_whole:
            words.append(chunk)
        else:
            words += token.findall(chunk)
    return words


def _combining_marks_in(text: str) -> str:
    r"""Return the parts of words that Python's \w lacks, such as Hindi's vowel signs."""
    marks = []
    for character in sorted(set(text)):
        if unicodedata.category(character).startswith("M") or character in _JOINERS:
            marks.append(character)
    return "".join(marks)


@dataclass(frozen=True)
class Vocabulary:
    """The tokens of a list or a text, and the rules that cut a new text into them."""

    alphabet: Sequence[str]  # token i + 1 is its item i; a str, unless the tokens are words
    boundary: str = ""
    lowercase: bool = False
    unit: str = "char"
    marks_end_words: bool = False  # as they did when the oldest stored models were trained

    @property
    def of_words(self) -> bool:
        """Whether the tokens are words, and not characters."""
        return not isinstance(self.alphabet, str)

    @cached_property
    def tokens(self) -> list[str]:
        return [self.boundary, *self.alphabet]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens)}

    def split(self, text: str) -> list[str]:
        """Cut a text into tokens. An unknown word becomes UNKNOWN; an unknown character stays."""
        text = normalise(text, self.lowercase)
        if not self.of_words:
            return list(text)
        words = words_of(text, self.unit, self.marks_end_words, keep_whole=self.numbers)
        return [word if word in self.numbers else UNKNOWN for word in words]

    def join(self, tokens: Sequence[str]) -> str:
        """Turn tokens into text, with a space between words but none beside a line end."""
        if not self.of_words:
            return "".join(tokens)
        return re.sub(" ?\n ?", "\n", " ".join(tokens))
