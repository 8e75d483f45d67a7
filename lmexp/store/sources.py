"""The store's copies of the files that runs were trained from. Each is named for its hash."""

from pathlib import Path

from lmexp.package import digest
from lmexp.parts.source import Source
from lmexp.store.folder import Store
from lmexp.store.records import Run


def _stored_text(store: Store, text_hash: str) -> str | None:
    """Return the text that has this hash, or None if its copy is absent or was altered."""
    try:
        text = (store.root / f"sources/{text_hash}.py").read_bytes().decode()
    except (OSError, ValueError):
        return None
    return text if digest(text) == text_hash else None


def keep(store: Store, sources: dict[str, Source]) -> dict[str, dict[str, str]]:
    """Copy each kind of part's files into the store, and return their hashes for `Run.sources`."""
    hashes: dict[str, dict[str, str]] = {}
    for kind, source in sources.items():
        hashes[kind] = {}
        for path, text in source.files.items():
            text_hash = digest(text)
            if _stored_text(store, text_hash) is None:
                store.write(f"sources/{text_hash}.py", text.encode())
            hashes[kind][path] = text_hash
    return hashes


def kept(store: Store, run: Run, kind: str = "model") -> Source | None:
    """Return the files of one of a run's parts, or None unless the store has all of them.

    They are for reading. Whether they may be executed is decided in models/trust.py.
    """
    files = []
    for path, text_hash in run.sources.get(kind, {}).items():
        text = _stored_text(store, text_hash)
        if text is None:
            return None
        files.append((path, text))
    if not files:
        return None
    (main_path, main_text), *imported = files
    return Source(main_path, main_text, tuple(imported), locations=_locations(run, kind))


def _locations(run: Run, kind: str) -> tuple[tuple[str, str], ...]:
    """Without a record of them, a file is taken to be where an import would look first."""
    if kind in run.locations:
        return tuple(run.locations[kind].items())
    main_path, *helpers = run.sources[kind]
    if main_path.startswith("lmexp/") or run.settings.get(kind) == "mlp":
        return ()
    part_folder = Path(main_path).parent
    locations = {main_path: main_path}
    for path in helpers:
        if run.sources[kind][path] == digest(""):  # which stands for a package with no __init__.py
            continue
        top_level = path.partition("/")[0]
        is_in_current_folder = Path(top_level).exists() and not (part_folder / top_level).exists()
        locations[path] = path if is_in_current_folder else (part_folder / path).as_posix()
    return tuple(locations.items())
