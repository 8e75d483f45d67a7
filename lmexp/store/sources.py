"""The files that runs were trained from, and when they may be executed."""

from contextlib import suppress

from lmexp.fingerprints import meaning
from lmexp.models import families
from lmexp.parts import part
from lmexp.parts.loading import text_of
from lmexp.parts.source import Source
from lmexp.paths import digest
from lmexp.settings.spec import RunSpec
from lmexp.store.folder import Store
from lmexp.store.records import Run
from lmexp.terminal import LmexpError, listed


def _text(store: Store, name: str) -> str | None:
    """None if it is absent, or is not the text that its name is the hash of."""
    with suppress(OSError, ValueError):
        text = (store.root / f"sources/{name}.py").read_bytes().decode()
        return text if digest(text) == name else None
    return None


def keep(store: Store, spec: RunSpec) -> dict[str, dict[str, str]]:
    """Returns what each part's files are called in the store."""
    every = {"model": families.of(spec).source} | {one.kind: one.source for one in spec.parts}
    for text in (text for source in every.values() for text in source.files.values()):
        if _text(store, digest(text)) is None:
            store.write(f"sources/{digest(text)}.py", text.encode())
    return {kind: {f: digest(text) for f, text in s.files.items()} for kind, s in every.items()}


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
    own, path = families.bundled(kind, name), part.files(kind).get(name)
    if not own and path and meaning(text_of(path)) == meaning(source.text):
        own = part.find(kind, name)
    if own and own.version == source.version:
        return own
    change = f"your {name} has changed since" if own or path else f"there is no {source.path} here"
    copies = listed(store.shown / f"sources/{name}.py" for name in run.sources[kind].values())
    raise LmexpError(
        f"Run {run.id} needs the {kind} that trained it, and {change}. The store has it, in "
        f"{copies}. To execute that, pass --trust-source (in Python, or with {kind}=NAME@RUN, "
        "trust_source=true)."
    )
