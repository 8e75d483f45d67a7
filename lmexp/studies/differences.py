"""How two runs differ in their settings, their code and their data."""

from difflib import unified_diff
from typing import NamedTuple

from lmexp.errors import LmexpError
from lmexp.settings.values import Value
from lmexp.store import Run, Store, sources, word_lists
from lmexp.studies.study import names_data
from lmexp.wording import listed, literal

Differences = dict[str, tuple[Value, Value]]  # for each setting, its value in A and in B


class _File(NamedTuple):
    path: str
    text: str


def differences(a: Run, b: Run, *ignored: str) -> Differences:
    """Return the settings in which two runs differ, and "source" if their code does."""
    in_a = a.settings | {"source": a.provenance.source}
    in_b = b.settings | {"source": b.provenance.source}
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


def source_diff(store: Store, a: Run, b: Run) -> str:
    """Return a unified diff from the files of A's parts to those of B's."""
    lines: list[str] = []
    for kind in sorted(a.sources.keys() & b.sources.keys()):
        for old, new in _files_to_compare(store, a, b, kind):
            lines += unified_diff(
                old.text.splitlines(),
                new.text.splitlines(),
                fromfile=f"{old.path} {a.provenance.source}",
                tofile=f"{new.path} {b.provenance.source}",
                n=1,
                lineterm="",
            )
    return "\n".join(lines)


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
