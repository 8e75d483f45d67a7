"""Put a run's files back in the project, which is the current folder.

It takes two steps: `files_of` says what the run wants where, and `put_back` writes that.
"""

import codecs
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lmexp.errors import LmexpError
from lmexp.parts.kinds import KINDS
from lmexp.store import backups, disk, sources
from lmexp.store.backups import Files
from lmexp.store.folder import Store
from lmexp.store.records import Run


@dataclass(frozen=True)
class Restoration:
    """What became of the files that were not as they are wanted."""

    written: list[str]
    outside: list[str]  # of the project, and so left as they are
    backup: str | None  # the name under which the overwritten files are kept


def content_at(location: str) -> bytes | None:
    """Return a file's bytes, or None if there is no such file."""
    try:
        return Path(location).read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise LmexpError(f"Cannot read {location}: {error.strerror}. Mend that first.") from error


def files_of(store: Store, run: Run, trust: bool) -> Files:
    """Return the user's files as the run had them. They must once have been the user's own."""
    files = {}
    for kind in KINDS:
        source = sources.kept(store, run, kind)
        if source is None:
            if kind in run.sources:
                raise LmexpError(f"The store has no copy of run {run.id}'s {kind}.")
            continue
        for path, location in source.locations:
            text = source.files.get(path)
            if text is None or not _may_be_at(path, location):
                raise LmexpError(f"Run {run.id}'s record has {path} at {location}, so it is wrong.")
            present = content_at(location)
            files[location] = _in_the_form_of(present, text)
            if files[location] != present and not (trust or source.trusted):
                raise LmexpError(
                    f"Run {run.id}'s {path} was never yours. Read it in "
                    f"{store.shown}/sources/{run.sources[kind][path]}.py, and then pass "
                    "--trust-source (or, to a challenge, trust_source=true)."
                )
    return files


def _may_be_at(path: str, location: str) -> bool:
    """A part's file is Python, and its path is the end of its location."""
    ending = PurePosixPath(path).parts
    return path.endswith(".py") and PurePosixPath(location).parts[-len(ending) :] == ending


def _in_the_form_of(present: bytes | None, text: str) -> bytes:
    """The store keeps a text without its line endings, so it gets those of the file it replaces."""
    content = text.encode()
    if present is None:
        return content
    mark = codecs.BOM_UTF8 if present.startswith(codecs.BOM_UTF8) else b""
    if present.replace(b"\r\n", b"\n") == mark + content:
        return present  # even if its endings are mixed
    if b"\r\n" in present:
        content = content.replace(b"\n", b"\r\n")
    return mark + content


def put_back(store: Store, files: Files, project: Path) -> Restoration:
    """Write the files that differ, after saving what they replace. No file is ever deleted."""
    to_write = []
    outside = []
    replaced = {}
    for location, content in files.items():
        present = content_at(location)
        if present == content:
            continue
        if not _is_in_the_project(store, location, project.resolve()):
            outside.append(location)
            continue
        to_write.append(location)
        if present is not None:
            replaced[location] = present

    backup = backups.save(store, replaced) if replaced else None
    for location in to_write:
        try:
            _write(location, files[location])
        except LmexpError as error:
            kept = f" What was there before is in the backup {backup}." if backup else ""
            raise LmexpError(f"{error}{kept}") from error
    return Restoration(to_write, outside, backup)


def _is_in_the_project(store: Store, location: str, project: Path) -> bool:
    """Say whether it is inside, wherever links lead. The store and git's folder are no part."""
    path = Path(location)
    if path.anchor or path != Path(os.path.relpath(path)):  # as with a/../b
        return False
    real_path = path.resolve()
    if not real_path.is_relative_to(project):
        return False
    if ".git" in (part.lower() for part in real_path.relative_to(project).parts):
        return False
    store_is_the_project = project.is_relative_to(store.root.resolve())
    return store_is_the_project or not real_path.is_relative_to(store.root.resolve())


def _write(location: str, content: bytes) -> None:
    """Replace the file whole. It keeps its permissions, and a link to it stays one."""
    path = Path(location).resolve()
    try:
        mode = path.stat().st_mode if path.exists() else None
        disk.replace_file(path, content, lasting=True)
        if mode:
            path.chmod(mode)
    except OSError as error:
        raise LmexpError(f"Cannot write {location}: {error.strerror}.") from error
