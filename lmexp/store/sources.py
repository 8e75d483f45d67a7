"""The files that runs were trained from, and when they may be executed."""

from contextlib import suppress

from lmexp.errors import LmexpError
from lmexp.fingerprints import meaning
from lmexp.models import families
from lmexp.parts.loading import text_of
from lmexp.parts.source import Source
from lmexp.paths import digest
from lmexp.store.folder import Store
from lmexp.store.records import Run
from lmexp.terminal import listed


def names(source: Source) -> dict[str, str]:
    return {file: digest(text) for file, text in source.files.items()}


def _text(store: Store, name: str) -> str | None:
    """None if it is absent, or is not the text that its name is the hash of."""
    with suppress(OSError, ValueError):
        text = (store.root / f"sources/{name}.py").read_bytes().decode()
        return text if digest(text) == name else None
    return None


def keep(store: Store, source: Source) -> None:
    for text in source.files.values():
        if _text(store, digest(text)) is None:
            store.write(f"sources/{digest(text)}.py", text.encode())


def kept(store: Store, run: Run, kind: str = "model") -> Source | None:
    """To read, and not to execute."""
    listed = run.sources.get(kind, {})
    files = [(f, text) for f, name in listed.items() if (text := _text(store, name)) is not None]
    return Source(*files[0], tuple(files[1:])) if files and len(files) == len(listed) else None


def runnable(store: Store, run: Run, trust: bool, kind: str = "model") -> Source:
    """The run's source, if it is the same as the local one, was once the user's own, or they say
    so. A store may come from anyone."""
    name, source = str(run.settings[kind]), kept(store, run, kind)
    if not source:
        raise LmexpError(f"The store has no copy of run {run.id}'s {kind}. Train it again.")
    if trust or source.trusted:
        return source
    path, change = families.files().get(name), f"there is no {source.path} here"
    if name == "mlp" or path:
        change = f"your {name} has changed since"
        if not path or meaning(text_of(path)) == meaning(source.text):
            local = families.find(name).source
            if local.version == source.version:
                return local
    copies = listed(store.shown / f"sources/{name}.py" for name in run.sources[kind].values())
    raise LmexpError(
        f"Run {run.id} needs the {kind} that trained it, and {change}. The store has it, in "
        f"{copies}. To execute that, pass --trust-source (in Python, or with {kind}=NAME@RUN, "
        "trust_source=true)."
    )
