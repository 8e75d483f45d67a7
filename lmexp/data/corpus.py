"""From a file to its words or its text, with warnings about whatever in it is no word. A model
would learn that, and flatter its score."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import median, mode

from lmexp.data import files
from lmexp.data.files import HEAD, Row, is_number
from lmexp.data.vocabulary import normalise
from lmexp.errors import LmexpError
from lmexp.settings.spec import DataSpec
from lmexp.wording import counted, listed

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


MAX_WORD_LENGTH = 10_000
MAX_TEXT = 70_000_000
_ENOUGH = 200_000  # characters, or words, to tell what kind of file this is
_TABLES = ".csv", ".tsv"
_PROSE = "If it is running text, set data.kind=text."


@dataclass
class Corpus:
    words: list[str]
    weights: list[float]
    warnings: list[str]


def read_list(path: Path, spec: DataSpec) -> Corpus:
    lines, words, weights, typed = [], [], [], list[str]()
    for line, cell, weight in cells(path, spec):
        if weight and (word := normalise(cell.strip(), spec.lowercase)):
            if spec.lowercase and len(typed) < _ENOUGH:
                typed.append(cell.strip())
            lines.append(line)
            words.append(word)
            weights.append(weight)
    if spec.strip and words:
        words = strip(words)
        kept = [i for i, word in enumerate(words) if word]
        lines, weights = [lines[i] for i in kept], [weights[i] for i in kept]
        words = [words[i] for i in kept]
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
    noticed = chain(notice(words, lines, named), merged(typed))
    return Corpus(words, weights, [f"{path}, {text}" for text in noticed])


def read_text(path: Path, spec: DataSpec) -> Corpus:
    """Its one word is the whole text."""
    form, warnings = files.form(path, spec), []
    if form == "brown":
        text = files.read_brown(path)
    elif form != "plain" or spec.column is not None:
        text = "".join(f"{cell}\n" for _, cell, _ in cells(path, spec))
    else:
        text = files.read_text(path, spec.encoding).split("\n", spec.skip_rows)[-1]
        if files.suffix(path) in _TABLES:
            warnings.append(f"{path} is read whole. data.column=NAME takes one column of it.")
    if len(text) > MAX_TEXT:
        raise LmexpError(f"{path} is over a text's limit of {MAX_TEXT:,} characters. Use a part.")
    if spec.unit == "word" and form != "brown" and is_tokenised(text[:_ENOUGH]):
        warnings.append(
            f"{path} looks tokenised already, and data.unit=word splits it further. "
            "data.unit=token splits at white space only, as published figures do."
        )
    text = text if spec.legacy else without_licence(text)
    return Corpus([normalise(text, lowercase=False)], [], warnings)


def read(path: Path | None, spec: DataSpec) -> Corpus:
    """A file, or a folder's files one after another."""
    reader, whole = read_text if spec.kind == "text" else read_list, Corpus([], [], [])
    for part in (reader(file, spec) for file in (files.within(path) if path else ())):
        whole.words += part.words
        whole.weights += part.weights
        whole.warnings += part.warnings[: 8 - len(whole.warnings)]
    return whole


Cell = tuple[int, str, float]  # line number, word, weight


def cells(path: Path, spec: DataSpec) -> Iterable[Cell]:
    """One for each row: the whole line, or the column asked for."""
    form, skipped = files.form(path, spec), spec.skip_rows
    if form == "xlsx":
        return _from_table(files.from_xlsx(path, spec), path, spec)
    if form not in ("plain", "fasta"):
        names, items = files.from_json(path, spec, one_a_line=form == "jsonl")
        if not names and all(len(row) == 1 for _, row in items) and not spec.column:
            return [(number, word, 1) for number, (word,) in items]
        return _from_table(items, path, spec, names)
    text = files.read_text(path, spec.encoding)
    announced = spec.column is not None or files.suffix(path) in _TABLES
    if not announced:
        files.check_memory(path, len(text))  # before minutes go on reading it
    lines = text.split("\n")[skipped:]
    if form == "fasta":
        return ((number, word, 1) for number, (word,) in files.from_fasta(lines, skipped))
    mark = files.DELIMITERS.get(spec.delimiter) or files.delimiter(lines)
    if spec.delimiter == "none" or not (mark or announced):
        return ((number, line, 1) for number, line in enumerate(lines, skipped + 1))
    if mark == " ":
        return _from_table(files.from_spaces(lines, spec), path, spec)
    return _from_table(files.from_csv(lines, mark or ",", path, skipped), path, spec)


def _from_table(
    table: Iterable[Row], path: Path, spec: DataSpec, names: list[str] | None = None
) -> Iterable[Cell]:
    rest = (row for row in table if _filled(row[1]))
    head = list(islice(rest, HEAD))
    if not head:
        return []
    width = len(names) if names else mode(len(row) for _, row in reversed(head))
    # Rows with a single cell above a wider table are its title.
    usual = mode(_filled(row) for _, row in head)
    top = 0 if names else next(i for i, (_, r) in enumerate(head) if _filled(r) >= min(usual, 2))
    columns = ", ".join(f"{i} '{n.strip()[:40]}'" for i, n in enumerate(names or head[top][1]))
    if spec.column is None and width == 1 and not names:
        return _picked(chain(head, rest), [0], 1, path)
    if spec.column is None:
        plain = files.form(path, spec) == "plain"
        whole = ", or read whole lines with data.delimiter=none" if plain else ""
        # Most lines of a novel have a comma too.
        wordy = mode(len(" ".join(r).split()) >= 8 and not any(map(is_number, r)) for _, r in head)
        raise LmexpError(
            f"{path} looks like a table, with the columns {columns}. Choose one with "
            f"data.column=NAME or data.column=NUMBER{whole}.{f' {_PROSE}' * wordy}"
        )
    wanted = [key for key in (spec.column, spec.weight) if key is not None]
    if names:
        places, body = _places(wanted, names), chain(head, rest)
    elif all(isinstance(key, int) and key < width for key in wanted):
        _refuse_header(head, top, path)
        places, body = [int(key) for key in wanted], chain(head, rest)
    else:
        found = ((i, _places(wanted, row)) for i, (_, row) in enumerate(head[top : top + 10], top))
        at, places = next(((i, places) for i, places in found if places), (top, []))
        header, width = head[at][1], max(width, len(head[at][1]))
        body = chain(row for row in chain(head[at + 1 :], rest) if row[1] != header)  # repeats
    if not places:
        key, name = "column", spec.column
        if _places([spec.column], names or head[top][1]):
            key, name = "weight", spec.weight or 0
        raise LmexpError(f"{path} has no column '{name}'. Set data.{key} to one of {columns}.")
    return _picked(body, places, width, path)


def _places(wanted: list[int | str], header: list[str]) -> list[int]:
    """Empty unless all are there. A number beyond the last column is a name, such as a year."""
    names = [name.strip().casefold() for name in header]
    places = []
    for key in wanted:
        if isinstance(key, int) and key < len(names):
            places.append(key)
        elif (name := str(key).strip().casefold()) in names:
            places.append(names.index(name))
    return places if len(places) == len(wanted) else []


def _refuse_header(head: list[Row], top: int, path: Path) -> None:
    first, second = head[top][1], head[min(top + 1, len(head) - 1)][1]
    header = not any(map(is_number, first)) and any(map(is_number, second))
    if top or header:
        raise LmexpError(
            f"{path}, line {head[0][0]}: '{head[0][1][0]}' looks like a title or a header. "
            f"Skip it with data.skip_rows={head[top + header][0] - 1}, or name the column."
        )


def _picked(body: Iterable[Row], places: list[int], width: int, path: Path) -> Iterator[Cell]:
    for line, row in body:
        if len(row) <= max(places) or _filled(row[width:]):
            raise LmexpError(
                f"{path}, line {line}: {counted(len(row), 'cell')} where the table has {width}. "
                "Mend or remove that row, or set data.delimiter."
            )
        if word := row[places[0]].strip():
            yield line, word, _count(row[places[1]].strip(), line, path) if places[1:] else 1


def _count(cell: str, line: int, path: Path) -> float:
    """1,234 and 1.234 each mean two things, depending on where the file was saved."""
    plain = re.fullmatch(r"\d+(\.\d*)?(e[-+]?\d+)?", cell, re.ASCII | re.IGNORECASE)
    if not plain or re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell) or not math.isfinite(float(cell)):
        raise LmexpError(
            f"{path}, line {line}: '{cell}' is no plain count. Write it as in 1234 or 0.25, with "
            "no separator of thousands, or set data.weight to another column."
        )
    return float(cell)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
