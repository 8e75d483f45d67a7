"""From a path or an address to a file's bytes or its text."""

import lzma
import warnings
import zipfile
import zlib
from io import BytesIO
from pathlib import Path, PurePosixPath

from lmexp.errors import LmexpError
from lmexp.machine import memory
from lmexp.package import user_cache
from lmexp.settings.spec import DataFormat, DataSpec
from lmexp.wording import listed

BUNDLED = Path(__file__).with_name("names.txt")
MAX_FILE_BYTES = 200_000_000
BYTES_A_TOKEN = 48  # of memory at the peak, which the count models reach
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
TABLE_SUFFIXES = (".csv", ".tsv")
_FORMATS: dict[str, DataFormat] = {
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".xlsx": "xlsx",
    ".fasta": "fasta",
    ".fa": "fasta",
    ".faa": "fasta",
    ".fna": "fasta",
}
# zipfile raises RuntimeError for a member that is encrypted.
_BROKEN_ARCHIVE = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, RuntimeError)


def locate(spec: DataSpec) -> Path:
    """Return the user's path, or else the cached copy of the URL, or else the bundled list."""
    if spec.path is not None:
        return Path(spec.path).expanduser()
    if spec.url is None:
        return BUNDLED
    if spec.sha256 is None:
        raise LmexpError("data.url needs data.sha256, the hash that the file must have.")
    return _fetch(spec.url, spec.sha256)


def _fetch(url: str, sha256: str) -> Path:
    with warnings.catch_warnings(action="ignore"):  # in a notebook, about a progress bar
        import pooch

    pooch.get_logger().setLevel("WARNING")
    url_path = PurePosixPath(url.partition("?")[0])
    name = sha256[:16] + "".join(url_path.suffixes)  # the suffixes tell its format
    try:
        return Path(pooch.retrieve(url, sha256, fname=name, path=user_cache() / "data"))
    except (OSError, ValueError) as error:
        raise LmexpError(
            f"Could not fetch {url}: {error}\nDownload it yourself and pass data.path=FILE."
        ) from error


def suffix(path: Path) -> str:
    """Return a file's suffix in lower case, or that of what it holds if it is compressed."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        path = Path(_only_member(path))
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower()


def format_of(path: Path, spec: DataSpec) -> DataFormat:
    """Return the format that the settings give, or else the one that the file's name tells."""
    if spec.format != "auto":
        return spec.format
    return _FORMATS.get(suffix(path), "plain")


def within(path: Path) -> list[Path]:
    """Return a folder's files in the order of their names, or the one file that `path` is."""
    if not path.is_dir():
        return [path]
    visible = [file for file in path.glob("[!.]*") if file.is_file()]
    kinds = sorted({suffix(file) or "no ending" for file in visible})
    if len(kinds) != 1:
        contents = f"several kinds of file ({listed(kinds)})" if kinds else "no file"
        raise LmexpError(
            f"{path} is a folder with {contents}. Give one with only the files to read, or one "
            "file."
        )
    check_size(path, sum(file.stat().st_size for file in visible))
    return sorted(visible, key=lambda file: file.name)


def check_size(path: Path, size: int) -> None:
    """Refuse a file of more bytes than the limit."""
    if size > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // 10**6
        raise LmexpError(f"{path} is over the limit of {limit} MB. Use a sample.")


def check_memory(path: Path, tokens: int) -> None:
    """Refuse a file of more tokens than this machine can hold."""
    needed = tokens * BYTES_A_TOKEN
    if needed > memory():
        raise LmexpError(
            f"{path} has {tokens:,} tokens, which need about {needed / 1e9:.1f} GB of memory, and "
            f"there are {memory() / 1e9:.1f} GB. Use a sample of it, or allow more memory."
        )


def read_bytes(path: Path, decompress: bool = True) -> bytes:
    """Return a file's bytes. The limit on its size holds before and after decompression."""
    try:
        check_size(path, path.stat().st_size)
        if decompress and path.suffix.lower() in COMPRESSED_SUFFIXES:
            return _decompressed(path)
        return path.read_bytes()
    except (OSError, *_BROKEN_ARCHIVE) as error:
        reason = getattr(error, "strerror", None) or error
        raise LmexpError(f"Cannot read {path}: {reason}. Check data.path.") from error


def _decompressed(path: Path) -> bytes:
    import fsspec

    open_compressed = fsspec.compression.compr[fsspec.utils.infer_compression(path.name)]
    member = {"filename": _only_member(path)} if path.suffix.lower() == ".zip" else {}
    with path.open("rb") as raw, open_compressed(raw, mode="rb", **member) as file:
        content = file.read(MAX_FILE_BYTES + 1)
    check_size(path, len(content))
    return content


def _only_member(path: Path) -> str:
    """Return the name of a zip's one file. Its folders and macOS's metadata do not count."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    members = [name for name in names if not name.endswith("/") and "__MACOSX" not in name]
    if len(members) != 1:
        raise LmexpError(f"{path} holds {len(members)} files. Unpack it, and set data.path to one.")
    return members[0]


def open_archive(path: Path, content: bytes) -> zipfile.ZipFile:
    """Open a file whose format is a zip of many files, if they are within the limit."""
    try:
        archive = zipfile.ZipFile(BytesIO(content))
    except zipfile.BadZipFile as error:
        raise LmexpError(
            f"{path} is not what its name or data.format says. Mend either."
        ) from error
    check_size(path, sum(member.file_size for member in archive.infolist()))
    return archive


def read_text(path: Path, encoding: str) -> str:
    """Return a file's text, with every line end as a line feed."""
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
    text = text.replace("\ufeff", "")  # files that were joined have a byte-order mark at each seam
    return text.replace("\r\n", "\n").replace("\r", "\n")
