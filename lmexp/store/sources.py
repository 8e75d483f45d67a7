"""The store's copies of the files that runs were trained from."""

from contextlib import suppress

from lmexp.package import digest
from lmexp.parts.source import Source
from lmexp.store.folder import Store
from lmexp.store.records import Run


def _text(store: Store, name: str) -> str | None:
    """None if it is absent, or is not the text that its name is the hash of."""
    with suppress(OSError, ValueError):
        text = (store.root / f"sources/{name}.py").read_bytes().decode()
        return text if digest(text) == name else None
    return None


def keep(store: Store, every: dict[str, Source]) -> dict[str, dict[str, str]]:
    """Returns what each part's files are called in the store."""
    for text in (text for source in every.values() for text in source.files.values()):
        if _text(store, digest(text)) is None:
            store.write(f"sources/{digest(text)}.py", text.encode())
    return {kind: {f: digest(text) for f, text in s.files.items()} for kind, s in every.items()}


def kept(store: Store, run: Run, kind: str = "model") -> Source | None:
    """To read, and not to execute."""
    listed = run.sources.get(kind, {})
    files = [(f, text) for f, name in listed.items() if (text := _text(store, name)) is not None]
    return Source(*files[0], tuple(files[1:])) if files and len(files) == len(listed) else None
