"""From a file to a list of words."""

import io
import unicodedata
from pathlib import Path

from lmexp.data import tables
from lmexp.errors import LmexpError
from lmexp.paths import user_cache
from lmexp.settings.spec import DataSpec

BUNDLED = Path(__file__).with_name("names.txt")
MAX_FILE_BYTES = 200_000_000
MAX_WORD_LENGTH = 10_000


def normalise(text: str, lowercase: bool) -> str:
    return unicodedata.normalize("NFC", text.lower() if lowercase else text)


def read_words(spec: DataSpec) -> list[str]:
    path = _locate(spec)
    lines = io.StringIO(_read_text(path, spec.encoding), newline=None).readlines()
    cells = tables.cells(lines[spec.skip_rows :], path, spec)
    words = [word for cell in cells if (word := normalise(cell.strip(), spec.lowercase))]
    if not words:
        raise LmexpError(f"{path} is empty: it holds no words. Give it one word per line.")
    if len(longest := max(words, key=len)) > MAX_WORD_LENGTH:
        raise LmexpError(
            f"{path} has a word of {len(longest):,} characters ('{longest[:20]}...'), and the "
            f"limit is {MAX_WORD_LENGTH:,}. Give each word its own line."
        )
    return words


def _locate(spec: DataSpec) -> Path:
    if spec.path is not None:
        return Path(spec.path).expanduser()
    if spec.url is None:
        return BUNDLED
    if spec.sha256 is None:
        raise LmexpError("data.url needs data.sha256, the hash that the file must have.")
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        name = f"{spec.sha256[:16]}.txt"
        return Path(pooch.retrieve(spec.url, spec.sha256, fname=name, path=user_cache() / "data"))
    except (OSError, ValueError) as error:
        raise LmexpError(
            f"Could not fetch {spec.url}: {error}\nDownload it yourself and pass data.path=FILE."
        ) from error


def _read_text(path: Path, encoding: str) -> str:
    if path.is_dir():
        raise LmexpError(f"{path} is a folder. Set data.path to a file in it.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LmexpError(
                f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Use a sample of it."
            )
        text = path.read_bytes().decode(encoding)
    except OSError as error:
        raise LmexpError(f"Cannot read {path}: {error.strerror}. Check data.path.") from error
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
    return text.removeprefix("\ufeff")
