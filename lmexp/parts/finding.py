"""Find a part's file by its name, among the user's files and those that come with lmexp."""

from pathlib import Path

from lmexp.errors import LmexpError, unknown
from lmexp.package import CONF, PACKAGE
from lmexp.parts.blame import PartError
from lmexp.parts.kinds import KINDS
from lmexp.parts.loading import gather
from lmexp.parts.source import Source, text_of


def built_in(kind: str) -> list[str]:
    """Return the names of the choices that lmexp implements itself, such as mlp or sgd."""
    return sorted(file.stem for file in (CONF / kind).glob("*.yaml"))


def files(kind: str) -> dict[str, Path]:
    """Return the files of this kind by name. Only a bundled file's path is absolute.

    A user's file hides a bundled one, but never a choice that is built in.
    """
    user_folder = Path(KINDS[kind].folder)
    bundled_folder = PACKAGE / "parts" / user_folder
    if kind == "model":
        bundled_folder = PACKAGE / "models/bundled"
    reserved = built_in(kind)
    by_name = {}
    for folder in (bundled_folder, user_folder):
        for file in sorted(folder.glob("[!_.]*.py")):
            if file.stem not in reserved:
                by_name[file.stem] = file
    return by_name


def find(kind: str, name: str) -> Source:
    """Return the source of the part with this name. A user's file is executed to find it all."""
    path = files(kind).get(name)
    if path is None:
        raise _not_found(kind, name)
    if not path.is_absolute():
        return _users_source(path)
    shown_path = path.relative_to(PACKAGE.parent).as_posix()
    source = Source(shown_path, text_of(path), bundled=True)
    source.trust()  # its runs must stay usable if a file of the user's comes to hide it
    return source


def _users_source(path: Path) -> Source:
    location = path.as_posix()
    try:
        return gather(Source(location, text_of(path), locations=((location, location),)))
    except PartError:
        raise
    except LmexpError as error:  # one of its files is not text
        raise PartError(str(error)) from error


def _not_found(kind: str, name: str) -> LmexpError:
    choices = [*built_in(kind), *files(kind)]
    bare_name = Path(name).name.removesuffix(".py")
    place = f"{KINDS[kind].folder}/{bare_name}.py"
    if bare_name == name:
        error = unknown(kind, name, choices, every=True)
        return LmexpError(f"{error} Your own would go in {place}.")
    problem = f"{kind}={name} is a file's path, and {kind}= takes a name."
    if bare_name in choices:
        return LmexpError(f"{problem} For {place}, use {kind}={bare_name}.")
    return LmexpError(f"{problem} Put the file in {place}, and use {kind}={bare_name}.")
