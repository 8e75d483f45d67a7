"""Warnings about whatever in a file may be no word. A model would learn it, and flatter its score.

Each warning about a list starts with the lines that it is about, and names the setting that helps.
"""

import re
from statistics import median

from lmexp.data import clutter
from lmexp.data.clutter import SAMPLE
from lmexp.data.readers.table import Column
from lmexp.wording import listed

BANNER_WITHIN = 10  # the words at the top of a list that may be a banner
PROSE_WORDS = 6  # in a typical line, from which on lines look like prose
_HEADER = re.compile(
    r"((first|last|given|full|company|city|town|place)[ _]?)?names?|"
    r"words?|surnames?|city|cities|towns?|company|title|text|value|label"
)
_BANNER = re.compile(r"^(#|//|%|[-=*_]{3})|https?:|©|copyright")


def about_list(column: Column, may_have_header: bool) -> list[str]:
    """Return the warnings about a list's words, which are as they will be learnt."""
    warnings = [
        _fasta_headers(column),
        _decorations(column),
        _totals_row(column),
        _banner_or_header(column) if may_have_header else None,
        _turkish_dot(column),
        _prose(column),
    ]
    return [warning for warning in warnings if warning]


def _fasta_headers(column: Column) -> str | None:
    words = column.cells
    headers = sum(word.startswith(">") for word in words[:SAMPLE])
    if not words[0].startswith(">") or not 1 < headers < len(words):
        return None
    first_line = column.lines[0]
    return f"line {first_line} and others: FASTA headers. data.format=fasta reads the sequences."


def _decorations(column: Column) -> str | None:
    words = column.cells
    for name, decoration in clutter.DECORATIONS.items():
        if not clutter.most_words_have(words, decoration):
            continue
        decorated = [i for i, word in enumerate(words[:SAMPLE]) if decoration.search(word)]
        examples = decorated[:2] or [0]
        lines = ", ".join(str(column.lines[i]) for i in examples)
        return (
            f"lines {lines} and most others: a word with {name}, as in "
            f"'{words[examples[0]][:40]}'. data.strip=true removes that."
        )
    return None


def _totals_row(column: Column) -> str | None:
    last = column.cells[-1]
    if not clutter.is_totals_row(last):
        return None
    return f"line {column.lines[-1]}: '{last}' looks like a totals row. data.strip=true drops it."


def _banner_or_header(column: Column) -> str | None:
    words = column.cells
    count = _count_banner_words(column)
    if count < len(words) - 1 and _HEADER.fullmatch(words[count].lower().rstrip(":")):
        count += 1
    if count == 0:
        return None
    first_line = column.lines[0]
    last_line = column.lines[count - 1]
    where = f"line {first_line}" if count == 1 else f"lines {first_line} to {last_line}"
    shown = listed(f"'{word[:40]}'" for word in words[: min(count, 3)])
    return f"{where}: {shown} may be a header or a banner. data.skip_rows={last_line} skips that."


def _count_banner_words(column: Column) -> int:
    """Count the first words, up to the last one that is unlike the rest of the list."""
    words = column.cells
    body = clutter.sample_of(words, start=BANNER_WITHIN)
    most_parts = max((len(word.split()) for word in body), default=99)
    body_has_banner_marks = any(_BANNER.search(word.lower()) for word in body)

    count = 0
    for index in range(min(BANNER_WITHIN, len(words) // 2)):
        word = words[index]
        is_marked = not body_has_banner_marks and _BANNER.search(word.lower())
        is_sentence = len(word.split()) > most_parts + 2
        if is_marked or is_sentence or _ends_odd_paragraph(column, index):
            count = index + 1
    return count


def _ends_odd_paragraph(column: Column, index: int) -> bool:
    """Say whether the file's last blank line follows this word, and foreign characters precede."""
    words = column.cells
    lines = column.lines
    next_index = index + 1
    blank_follows = lines[next_index] > lines[index] + 1
    rest_is_unbroken = lines[-1] - lines[next_index] == len(words) - 1 - next_index
    if not (blank_follows and rest_is_unbroken):
        return False
    characters_above = set("".join(words[:next_index]))
    characters_below = set("".join(words[next_index:]))
    return not characters_above <= characters_below


def _turkish_dot(column: Column) -> str | None:
    for index, word in enumerate(column.cells):
        if "i\u0307" in word:
            return (
                f"line {column.lines[index]}: lower-casing leaves a stray dot on a Turkish İ. "
                "data.lowercase=false keeps the words as they are."
            )
    return None


def _prose(column: Column) -> str | None:
    typical_words = median(len(line.split()) for line in clutter.sample_of(column.cells))
    if typical_words < PROSE_WORDS:
        return None
    return "most lines: they look like prose. data.kind=text reads them as one running text."


def about_case(words: list[str]) -> list[str]:
    """Warn if lower-casing will merge these words, as it would molecules or passwords.

    A capital first letter does not count, and neither do a few stray words.
    """
    first_spelling = {word.lower(): word for word in reversed(words)}
    respelt = [word for word in words if word[1:] != first_spelling[word.lower()][1:]]
    if len(respelt) <= max(1, len(words) // 100):
        return []
    example = respelt[0]
    pair = f"'{first_spelling[example.lower()][:40]}' and '{example[:40]}'"
    return [f"several lines: lower-casing merges {pair}. data.lowercase=false keeps them apart."]


def is_tokenised(text: str) -> bool:
    """Say whether commas and clitics stand apart, in a text whose tokens would be split again."""
    apart = len(re.findall(r" (,|'s|n't)\s", text))
    joined = len(re.findall(r"\w(,|'s|n't)\s", text))
    would_be_split = re.search(r"\w[^\w\s-]|[^\w\s-]\w", text)  # as "u.s." would
    return apart > max(2, joined) and bool(would_be_split)
