"""What a list's words may carry that is no word. A model would learn it, and flatter its score."""

import re
from collections.abc import Iterator
from statistics import median

from lmexp.terminal import listed

SAMPLE = 2000
# Each is removed from a word. It counts only when most words have it, so that "7-Eleven" stays.
DECORATIONS = {
    "markup": re.compile(r"</?[a-z][^<>]*>|^\*\*(?=.+\*\*$)|(?<=.)\*\*$|^#+ ", re.IGNORECASE),
    "a counter": re.compile(r"^[(#]?\d+([.):]\s*|\s+[-–]\s+)(?=\D)|^#\d+\s+"),
    "a bullet": re.compile(r"^([-*+–—]\s+|[•·‣▪◦●]\s*)"),
    "a count": re.compile(r"\s*([(\[]\d[\d,.]*[)\]]|[:=]\s*\d[\d,.]*|\s[-–]\s\d[\d,.]*)$"),
    "quotes": re.compile(r"""^["'“‘«](?=.*["'”’»],?$)|["'”’»],?$|^[\[\]]$"""),  # noqa: RUF001
}
_TOTALS = re.compile(
    r"(grand |sub)?totals?\b[\s:=\d,.]*|sum\W*\d.*|\(?\d[\d,]* (names|words|rows|items)\)?"
)
_HEADER = re.compile(
    r"((first|last|given|full|company|city|town|place)[ _]?)?names?|"
    r"words?|surnames?|city|cities|towns?|company|title|text|value|label"
)
_BANNER = re.compile(r"^(#|//|%|[-=*_]{3})|https?:|©|copyright")


def _usual(words: list[str], pattern: re.Pattern[str]) -> bool:
    sample = words[:: max(1, len(words) // SAMPLE)]
    return sum(bool(pattern.search(word)) for word in sample) > len(sample) / 2


def strip(words: list[str]) -> list[str]:
    """A word that was nothing else becomes empty."""
    if _TOTALS.fullmatch(words[-1].lower()):
        words = [*words[:-1], ""]
    for _ in range(2):  # one may wrap another
        for pattern in DECORATIONS.values():
            if _usual(words, pattern):
                words = [pattern.sub("", word).strip() for word in words]
    return words


def notice(words: list[str], lines: list[int], named: bool) -> Iterator[str]:
    """Each warning starts with the lines that it is about. A `named` column has no header left."""
    if words[0][0] == ">" and 1 < sum(word[0] == ">" for word in words[:SAMPLE]) < len(words):
        yield f"line {lines[0]} and others: FASTA headers. data.format=fasta reads the sequences."
    for name, pattern in DECORATIONS.items():
        if _usual(words, pattern):
            some = [i for i, word in enumerate(words[:SAMPLE]) if pattern.search(word)][:2] or [0]
            yield (
                f"lines {', '.join(str(lines[i]) for i in some)} and most others: a word with "
                f"{name}, as in '{words[some[0]][:40]}'. data.strip=true removes that."
            )
            break
    if _TOTALS.fullmatch(words[-1].lower()):
        yield f"line {lines[-1]}: '{words[-1]}' looks like a totals row. data.strip=true drops it."
    if top := 0 if named else _heading(words, lines):
        where = f"line {lines[0]}" if top == 1 else f"lines {lines[0]} to {lines[top - 1]}"
        fix = f"data.skip_rows={lines[top - 1]}"
        shown = listed(f"'{word[:40]}'" for word in words[: min(top, 3)])
        yield f"{where}: {shown} may be a header or a banner. {fix} skips that."
    if dotted := [i for i, word in enumerate(words) if "i\u0307" in word]:
        yield (
            f"line {lines[dotted[0]]}: lower-casing leaves a stray dot on a Turkish İ. "
            "data.lowercase=false keeps the words as they are."
        )
    if median(len(word.split()) for word in words[:: max(1, len(words) // SAMPLE)]) >= 6:
        yield "most lines: they look like prose. data.kind=text reads them as one running text."


def _heading(words: list[str], lines: list[int]) -> int:
    """How many of the first words are not of the list."""
    body = words[10 :: max(1, len(words) // SAMPLE)]
    longest = max((len(word.split()) for word in body), default=99)
    marked = not any(_BANNER.search(word.lower()) for word in body)
    top = 0
    for i, word in enumerate(words[: min(10, len(words) // 2)]):
        if (marked and _BANNER.search(word.lower())) or len(word.split()) > longest + 2:
            top = i + 1
        elif lines[i + 1] > lines[i] + 1 and lines[-1] - lines[i + 1] == len(words) - i - 2:
            known = set("".join(words[i + 1 :]))  # the file's last blank line follows odd ones
            top = i + 1 if not known.issuperset("".join(words[: i + 1])) else top
    return top + bool(top < len(words) - 1 and _HEADER.fullmatch(words[top].lower().rstrip(":")))


def merged(typed: list[str]) -> Iterator[str]:
    """In a molecule or a password, case is part of the word."""
    first = {word.lower(): word for word in reversed(typed)}
    others = [word for word in typed if word[1:] != first[word.lower()][1:]]
    if len(others) > max(1, len(typed) // 100):
        pair = f"'{first[others[0].lower()][:40]}' and '{others[0][:40]}'"
        yield f"several lines: lower-casing merges {pair}. data.lowercase=false keeps them apart."


def is_tokenised(text: str) -> bool:
    """Whether clitics and commas stand apart, in a text whose tokens would be split again."""
    apart, joined = (len(re.findall(rf"{side}(,|'s|n't)\s", text)) for side in (" ", r"\w"))
    return apart > max(2, joined) and bool(re.search(r"\w[^\w\s-]|[^\w\s-]\w", text))


def without_licence(text: str) -> str:
    """Of a Project Gutenberg book, or of several, what stands between the two marked lines."""
    pieces = re.split(r"\*\*\* ?(START|END) OF TH[EIS]+ PROJECT GUTENBERG[^*]*\*\*\*\n?", text)
    marks = ["END" if pieces[1:2] == ["START"] else "START", *pieces[1::2]]  # before each piece
    return "".join(piece for mark, piece in zip(marks, pieces[::2], strict=True) if mark == "START")
