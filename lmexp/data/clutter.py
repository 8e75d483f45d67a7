"""What files hold besides their words, such as numbering or a licence, and its removal."""

import re
from itertools import pairwise

SAMPLE = 2000  # the words that stand for a long list
# Each is removed from a word. It counts only when most words have it, so that "7-Eleven" stays.
DECORATIONS = {
    "markup": re.compile(r"</?[a-z][^<>]*>|^\*\*(?=.+\*\*$)|(?<=.)\*\*$|^#+ ", re.IGNORECASE),
    "a counter": re.compile(r"^[(#]?\d+([.):]\s*|\s+[-–]\s+)(?=\D)|^#\d+\s+"),
    "a bullet": re.compile(r"^([-*+–—]\s+|[•·‣▪◦●]\s*)"),
    "a count": re.compile(r"\s*([(\[]\d[\d,.]*[)\]]|[:=]\s*\d[\d,.]*|\s[-–]\s\d[\d,.]*)$"),
    "quotes": re.compile(r"""^["'“‘«](?=.*["'”’»],?$)|["'”’»],?$|^[\[\]]$"""),  # noqa: RUF001
}
_TOTALS = re.compile(
    r"(grand |sub)?totals?\b[\s:=\d,.]*"  # Total: 43
    r"|sum\W*\d.*"  # Sum = 43
    r"|\(?\d[\d,]* (names|words|rows|items)\)?"  # (43 rows)
)
_GUTENBERG_MARK = re.compile(r"\*\*\* ?(START|END) OF TH[EIS]+ PROJECT GUTENBERG[^*]*\*\*\*\n?")


def sample_of(words: list[str], start: int = 0) -> list[str]:
    """Return about SAMPLE words, evenly spaced from `start` on."""
    stride = max(1, len(words) // SAMPLE)
    return words[start::stride]


def most_words_have(words: list[str], decoration: re.Pattern[str]) -> bool:
    sample = sample_of(words)
    decorated = sum(1 for word in sample if decoration.search(word))
    return decorated > len(sample) / 2


def is_totals_row(word: str) -> bool:
    return bool(_TOTALS.fullmatch(word.lower()))


def without_list_marks(words: list[str]) -> list[str]:
    """Remove what is surely no part of the words: a bullet on each, or a count from 0 or 1 on."""
    bullet = DECORATIONS["a bullet"]
    counter = DECORATIONS["a counter"]
    if all(map(bullet.match, words)) and len({word[0] for word in words}) == 1:
        return [bullet.sub("", word) for word in words]
    if all(map(counter.match, words)) and _counts_up(words):
        return [counter.sub("", word) for word in words]
    return words


def _counts_up(words: list[str]) -> bool:
    """Say whether the words' leading numbers rise from 0 or 1. Those of "1. FC Köln" do not."""
    numbers = [float(re.findall(r"\d+", word)[0]) for word in words]
    rising = all(earlier < later for earlier, later in pairwise(numbers))
    return len(numbers) > 1 and numbers[0] <= 1 and rising


def without_decorations(words: list[str]) -> list[str]:
    """Do what data.strip=true asks for. A word that was nothing but clutter becomes empty."""
    if is_totals_row(words[-1]):
        words = [*words[:-1], ""]
    for _ in range(2):  # one decoration may wrap another
        for decoration in DECORATIONS.values():
            if most_words_have(words, decoration):
                words = [decoration.sub("", word).strip() for word in words]
    return words


def without_licence(text: str) -> str:
    """Keep what stands between the START and END lines of each Project Gutenberg book."""
    opening, *rest = _GUTENBERG_MARK.split(text)
    marks = rest[::2]
    pieces = rest[1::2]  # the text after each mark
    kept = [piece for mark, piece in zip(marks, pieces, strict=True) if mark == "START"]
    # The opening belongs to the text if there is no book, or if data.skip_rows has cut its START.
    if not marks or marks[0] == "END":
        kept.insert(0, opening)
    return "".join(kept)
