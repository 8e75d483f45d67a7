"""From a path or an address to a file's content."""

import lzma
import re
import warnings
import zipfile
import zlib
from io import BytesIO
from pathlib import Path, PurePosixPath

from lmexp.machine import memory
from lmexp.paths import user_cache
from lmexp.settings.spec import DataSpec
from lmexp.terminal import LmexpError, listed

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
