"""Finding a part's file."""

from pathlib import Path

from lmexp.errors import LmexpError, unknown
from lmexp.package import CONF, PACKAGE
from lmexp.parts.kinds import KINDS
from lmexp.parts.loading import gather
from lmexp.parts.source import Source, text_of


def built_in(kind: str) -> list[str]:
    return sorted(file.stem for file in (CONF / kind).glob("*.yaml"))


def files(kind: str) -> dict[str, Path]:
    """By name. A user's file hides a bundled one, but never one that is built in."""
    own = Path(KINDS[kind].folder)
    bundled = PACKAGE / ("models/bundled" if kind == "model" else f"parts/{own}")
    found = [file for folder in (bundled, own) for file in sorted(folder.glob("[!_.]*.py"))]
    return {file.stem: file for file in found if file.stem not in built_in(kind)}


def find(kind: str, name: str) -> Source:
    if not (path := files(kind).get(name)):
        error = unknown(kind, name, [*built_in(kind), *files(kind)], every=True)
        raise LmexpError(f"{error} Your own would go in {KINDS[kind].folder}/{name}.py.")
    if path.is_absolute():
        source = Source(path.relative_to(PACKAGE.parent).as_posix(), text_of(path), bundled=True)
        source.trust()  # a file of the user's may come to hide it
        return source
    return gather(Source(path.as_posix(), text_of(path)))
