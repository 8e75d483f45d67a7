"""How two runs differ in their settings, their code and their data."""

from difflib import unified_diff
from typing import NamedTuple

from lmexp.errors import LmexpError
from lmexp.settings.values import Value
from lmexp.store import Run, Store, snapshots, sources, word_lists
from lmexp.studies.study import names_data
from lmexp.wording import listed, literal, some_of

Differences = dict[str, tuple[Value, Value]]  # for each setting, its value in A and in B


class _File(NamedTuple):
    path: str
    text: str


def differences(a: Run, b: Run, *ignored: str) -> Differences:
    """Return the settings in which two runs differ, and "source" if their code does."""
    in_a = a.settings | {"source": a.provenance.source}
    in_b = b.settings | {"source": b.provenance.source}
    if a.script and b.script:
        in_a |= {"command": " ".join(a.script.words), "data_id": a.data}
        in_b |= {"command": " ".join(b.script.words), "data_id": b.data}
    changed = {}
    for key in in_a | in_b:
        if key in ignored or in_a.get(key) == in_b.get(key):
            continue
        if names_data(key) and a.data == b.data:
            continue  # the words are the same, and it does not matter where they are kept
        changed[key] = (in_a.get(key), in_b.get(key))
    return changed


def refuse_other_data(a: Run, scored_on: str, changed: Differences) -> None:
    """Raise an error that names the cause, unless the run was scored on these words."""
    if a.scored_on == scored_on:
        return
    if a.script:
        raise LmexpError(f"Run {a.id} and its rival have different metrics.")
    causes = []
    for key, (in_a, in_b) in changed.items():
        if names_data(key) and in_a != in_b:
            causes.append(f"{key} is {literal(in_a)} in one and {literal(in_b)} in the other")
    misreadings = word_lists.misreadings_of(a)
    if misreadings and not causes:
        causes.append(
            f"either the word list changed, or it was misread by the older lmexp that trained "
            f"{a.id}, which {listed(misreadings)}"
        )
    raise LmexpError(
        f"Run {a.id} and its rival are scored on different data: "
        f"{listed(causes or ['the word list changed between them'])}. "
        "Train both on the same words and split."
    )


def refuse_other_scores(store: Store, a: Run, b: Run) -> None:
    """Raise if only one is a script, or two scripts have had different versions of some data."""
    if bool(a.script) != bool(b.script):
        raise LmexpError(f"Only one of {a.id} and {b.id} is a script, so they do not compare.")
    changed = changed_data(store, a, b)
    if changed:
        raise LmexpError(
            f"Runs {a.id} and {b.id} had different data: {some_of(changed)} changed between "
            "them. Run both on the same data."
        )


def changed_data(store: Store, a: Run, b: Run) -> list[str]:
    """Return the data of two scripts that differs. An edit may bring a file that only it reads."""
    if not (a.script and b.script) or a.data == b.data:
        return []
    of_a = snapshots.of_run(store, a)
    of_b = snapshots.of_run(store, b)
    changed = of_a.changed_data(of_b)
    if of_a.code_id == of_b.code_id and a.script.words == b.script.words:
        return changed
    return [path for path in changed if path in of_a.data and path in of_b.data]


def source_diff(store: Store, a: Run, b: Run) -> str:
    """Return a unified diff from the files of A's parts to those of B's."""
    pairs = _files_of_scripts(store, a, b)
    for kind in sorted(a.sources.keys() & b.sources.keys()):
        pairs += _files_to_compare(store, a, b, kind)
    lines: list[str] = []
    for old, new in pairs:
        lines += unified_diff(
            old.text.splitlines(),
            new.text.splitlines(),
            fromfile=f"{old.path} {a.provenance.source}",
            tofile=f"{new.path} {b.provenance.source}",
            n=1,
            lineterm="",
        )
    return "\n".join(lines)


def _files_of_scripts(store: Store, a: Run, b: Run) -> list[tuple[_File, _File]]:
    """Pair the files in which two scripts differ."""
    if not (a.script and b.script) or a.snapshot == b.snapshot:
        return []
    old = snapshots.of_run(store, a)
    new = snapshots.of_run(store, b)

    def file_of(snapshot: snapshots.Snapshot, path: str) -> _File:
        content = snapshots.content_of(store, snapshot, path) if path in snapshot.sources else b""
        is_binary = b"\0" in content
        text = (
            f"(binary, {len(content):,} bytes)" if is_binary else content.decode(errors="replace")
        )
        return _File(path, text)

    paths = sorted(old.sources.keys() | new.sources.keys())
    differing = [path for path in paths if old.sources.get(path) != new.sources.get(path)]
    return [(file_of(old, path), file_of(new, path)) for path in differing]


def _files_to_compare(store: Store, a: Run, b: Run, kind: str) -> list[tuple[_File, _File]]:
    """Pair the two runs' files of one kind of part, if those do different things."""
    old = sources.kept(store, a, kind)
    new = sources.kept(store, b, kind)
    if not old or not new or old.version == new.version:
        return []
    either_is_bundled = old.path.startswith("lmexp/") or new.path.startswith("lmexp/")
    if old.path != new.path and either_is_bundled:
        return []  # one is no edit of the other, so a diff would only be both files in full

    pairs = [(_File(old.path, old.text), _File(new.path, new.text))]
    old_imports = dict(old.imports)
    new_imports = dict(new.imports)
    for path in old_imports | new_imports:
        before = _File(path, old_imports.get(path, ""))
        after = _File(path, new_imports.get(path, ""))
        pairs.append((before, after))
    return pairs
