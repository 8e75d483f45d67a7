"""From a path or an address to a file's text, or to a table's rows of text."""

import csv
import json
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from io import BytesIO
from itertools import groupby, islice
from pathlib import Path, PurePosixPath
from statistics import mode
from typing import Any

from lmexp.errors import LmexpError
from lmexp.machine import memory
from lmexp.package import user_cache
from lmexp.settings.spec import DataSpec
from lmexp.wording import listed

BUNDLED = Path(__file__).with_name("names.txt")
MAX_FILE_BYTES = 200_000_000
BYTES_A_TOKEN = 48  # at the peak, which the count models reach
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_FORMATS = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".xlsx": "xlsx"}
_FORMATS |= dict.fromkeys((".fasta", ".fa", ".faa", ".fna"), "fasta")
_BROKEN = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, RuntimeError)


def locate(spec: DataSpec) -> Path:
    if spec.path is not None:
        return Path(spec.path).expanduser()
    if spec.url is None:
        return BUNDLED
    if spec.sha256 is None:
        raise LmexpError("data.url needs data.sha256, the hash that the file must have.")
    with warnings.catch_warnings(action="ignore"):  # in a notebook, about a progress bar
        import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        name = spec.sha256[:16] + "".join(PurePosixPath(spec.url.partition("?")[0]).suffixes)
        return Path(pooch.retrieve(spec.url, spec.sha256, fname=name, path=user_cache() / "data"))
    except (OSError, ValueError) as error:
        raise LmexpError(
            f"Could not fetch {spec.url}: {error}\nDownload it yourself and pass data.path=FILE."
        ) from error


def suffix(path: Path) -> str:
    """That of what the file holds, if it is compressed."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        path = Path(_only_member(path))
    inner = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    return inner.suffix.lower()


def form(path: Path, spec: DataSpec) -> str:
    found = _FORMATS.get(suffix(path), "plain") if spec.format == "auto" else spec.format
    return "plain" if found == "fasta" and spec.legacy else found


def within(path: Path) -> list[Path]:
    """A folder's files by name, or the one file."""
    if not path.is_dir():
        return [path]
    found = sorted((f for f in path.glob("[!.]*") if f.is_file()), key=lambda file: file.name)
    if len(kinds := sorted({suffix(file) or "no ending" for file in found})) != 1:
        what = f"several kinds of file ({listed(kinds)})" if kinds else "no file"
        raise LmexpError(
            f"{path} is a folder with {what}. Give one with only the files to read, or one file."
        )
    if sum(file.stat().st_size for file in found) > MAX_FILE_BYTES:
        raise _too_large(path)
    return found


def check_memory(path: Path, tokens: int) -> None:
    if (needed := tokens * BYTES_A_TOKEN) > memory():
        raise LmexpError(
            f"{path} has {tokens:,} tokens, which need about {needed / 1e9:.1f} GB of memory, and "
            f"there are {memory() / 1e9:.1f} GB. Use a sample of it, or allow more memory."
        )


def _only_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if len(names) != 1:
        raise LmexpError(f"{path} holds {len(names)} files. Unpack it, and set data.path to one.")
    return names[0]


def _too_large(path: Path) -> LmexpError:
    return LmexpError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Use a sample.")


def read_bytes(path: Path) -> bytes:
    """Decompressed, as far as the limit allows."""
    kind = path.suffix.lower()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise _too_large(path)
        if kind not in COMPRESSED:
            return path.read_bytes()
        import fsspec

        member = {"filename": _only_member(path)} if kind == ".zip" else {}
        opener = fsspec.compression.compr[fsspec.utils.infer_compression(path.name)]
        with path.open("rb") as raw, opener(raw, mode="rb", **member) as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, *_BROKEN) as error:
        reason = getattr(error, "strerror", None) or error
        raise LmexpError(f"Cannot read {path}: {reason}. Check data.path.") from error
    if len(content) > MAX_FILE_BYTES:
        raise _too_large(path)
    return content


def open_archive(path: Path, content: bytes) -> zipfile.ZipFile:
    """For a format that is a zip of many files."""
    try:
        archive = zipfile.ZipFile(BytesIO(content))
    except zipfile.BadZipFile as error:
        raise LmexpError(
            f"{path} is not what its name or data.format says. Mend either."
        ) from error
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        raise _too_large(path)
    return archive


def read_brown(path: Path) -> str:
    """NLTK's files in order, without their tags."""
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        read_bytes(path)  # which explains
    archive = open_archive(path, path.read_bytes())
    names = sorted(name for name in archive.namelist() if re.search(r"(^|/)c[a-r]\d\d$", name))
    tagged = b" ".join(map(archive.read, names)).decode("latin-1").split()
    return " ".join(token.rpartition("/")[0] for token in tagged)


def read_text(path: Path, encoding: str) -> str:
    """With every line end as a line feed."""
    try:
        text = read_bytes(path).decode(encoding)
    except LookupError as error:
        raise LmexpError(f"data.encoding={encoding} is no text encoding. Try cp1252.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LmexpError(
            f"{path}, line {line}: not {encoding} text. Name its encoding, as in "
            "data.encoding=cp1252 or data.encoding=utf-16; if it is a binary file, export it "
            "as text."
        ) from error
    if "\0" in text:
        raise LmexpError(
            f"{path} looks like a binary file (it holds zero bytes). Export it as text, or set "
            "data.encoding=utf-16 if that is what it is."
        )
    # Files that were joined have a byte-order mark at each seam.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
HEAD = 200  # rows that decide what kind of file this is
Row = tuple[int, list[str]]  # line number, cells
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)*%?")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def delimiter(lines: list[str]) -> str | None:
    """The separator that most lines hold, if there is one. Words may hold spaces, so those count
    only in runs, or beside a number on nearly every line."""
    head = list(islice(filter(None, map(str.strip, lines)), HEAD))
    holding = {mark: sum(mark in line for line in head) for mark in "\t;,|"}
    enough = max(0.9 * max(holding.values()), len(head) / 2)
    if mark := next((mark for mark, count in holding.items() if count > enough), None):
        return mark
    spread = [line for line in lines[:: max(1, len(lines) // HEAD)] if line.strip()]
    tabular = sum("  " in line.strip() or any(_numeric_ends(line)) for line in spread)
    return " " if tabular > 0.9 * len(spread) else None


def _numeric_ends(line: str) -> tuple[int, int]:
    """How many numbers stand before a line's text, and after it."""
    numeric = [is_number(part) for part in line.split()]
    return (numeric.index(False), numeric[::-1].index(False)) if not all(numeric) else (0, 0)


def from_spaces(lines: list[str], spec: DataSpec) -> Iterator[Row]:
    """Words may hold a space, so a single one parts cells only if nothing else does."""
    head = [line.strip() for line in lines[:HEAD] if line.strip()] or [""]
    before, after = mode(map(_numeric_ends, head))
    single = not (before or after or spec.legacy or mode("  " in line for line in head))
    gap, most = (r"\s+", mode(len(line.split()) for line in head) - 1) if single else (r"\s\s+", 0)
    for number, line in enumerate(lines, spec.skip_rows + 1):
        *left, rest = line.strip().split(None, before) or [""]
        middle, *right = rest.rsplit(None, after) or [""]
        yield number, [*left, *re.split(gap, middle, maxsplit=most), *right]


def from_fasta(lines: list[str], skipped: int) -> Iterator[Row]:
    numbered = enumerate(lines, skipped + 1)
    for header, group in groupby(numbered, lambda pair: pair[1].startswith((">", ";"))):
        numbers, wrapped = zip(*group, strict=True)
        if not header:
            yield numbers[0], ["".join(map(str.strip, wrapped))]


def from_csv(lines: list[str], mark: str, path: Path, skipped: int) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    ended = (f"{line}\n" for line in lines)  # a quoted cell may go on in the next line
    reader = csv.reader(ended, delimiter=mark, skipinitialspace=True, strict=True)
    start = skipped + 1
    try:
        for row in reader:
            yield start, row
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise LmexpError(f"{path}, line {start}: {error}. Check that row's quotes.") from error


def from_xlsx(path: Path, spec: DataSpec) -> list[Row]:
    """The sheet that was open when the file was saved, unless only another has the column."""
    import openpyxl

    content = read_bytes(path)
    open_archive(path, content)
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which play no part
            book = openpyxl.load_workbook(BytesIO(content), read_only=True, data_only=True)
            sheets = [book.active, *book.worksheets]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state them wrongly
            sheet = next((sheet for sheet in sheets if _names(sheet, spec.column)), book.active)
            values = list(sheet.iter_rows(values_only=True))
    except Exception as error:  # whichever of its parsers objected
        raise LmexpError(f"Cannot read {path}: {error}. Save it again as xlsx or CSV.") from error
    width = max(map(len, values), default=0)
    padded = ([*map(_text, row), *[""] * (width - len(row))] for row in values)
    return list(enumerate(padded, 1))[spec.skip_rows :]


def _names(sheet: Any, column: int | str | None) -> bool:
    rows = sheet.iter_rows(max_row=10, values_only=True)
    top = (_text(cell).strip().casefold() for row in rows for cell in row)
    return isinstance(column, str) and column.strip().casefold() in top


def from_json(path: Path, spec: DataSpec, one_a_line: bool) -> tuple[list[str], list[Row]]:
    """The fields' names, if the items have any, and a row for each item."""
    text = read_text(path, spec.encoding)
    if one_a_line:
        lines = list(enumerate(text.split("\n"), 1))[spec.skip_rows :]
        items = {number: _parse(line, path, number) for number, line in lines if line.strip()}
    else:
        found = _the_list(_parse(text, path, 1), path, spec)
        items = dict(list(enumerate(found, 1))[spec.skip_rows :])
    names = [*dict.fromkeys(k for item in items.values() if isinstance(item, dict) for k in item)]
    rows = []
    for number, item in items.items():
        cells = [item.get(name) for name in names] if isinstance(item, dict) else item
        rows.append((number, [*map(_text, cells if isinstance(cells, list) else [cells])]))
    return names, rows


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    except json.JSONDecodeError as error:
        line, many = first_line + error.lineno - 1, error.msg == "Extra data"
        fix = "If it has an item on each line, set data.format=jsonl" if many else "Mend it there"
        raise LmexpError(f"{path}, line {line}: not JSON ({error.msg}). {fix}.") from error
    except RecursionError as error:
        raise LmexpError(f"{path} is nested too deeply. Give it one list of words.") from error


def _the_list(content: Any, path: Path, spec: DataSpec) -> list[Any]:
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    lists = {key: value for key, value in content.items() if isinstance(value, list) and value}
    if len(lists) > 1 and str(spec.column) not in lists:
        raise LmexpError(
            f"{path} holds several lists: {', '.join(islice(lists, 12))}. Choose one with "
            "data.column=NAME."
        )
    if lists:
        name = str(spec.column) if str(spec.column) in lists else next(iter(lists))
        plain = name == spec.column and not isinstance(lists[name][0], dict)
        return [{name: word} for word in lists[name]] if plain else lists[name]
    if len(inner := [value for value in content.values() if isinstance(value, dict)]) == 1:
        return _the_list(inner[0], path, spec)
    return [list(pair) for pair in content.items()]  # such as each word with its count


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
