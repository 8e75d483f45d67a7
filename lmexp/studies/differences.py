"""How two runs differ in their settings, code and data."""

from difflib import unified_diff

from lmexp.errors import LmexpError
from lmexp.settings.values import Value
from lmexp.store import Run, Store, sources
from lmexp.studies.study import names_data
from lmexp.wording import listed, literal


def source_diff(store: Store, a: Run, b: Run) -> str:
    """Of each part whose files do something else, unless one is lmexp's own."""
    lines: list[str] = []
    for kind in a.sources.keys() & b.sources.keys():
        old, new = sources.kept(store, a, kind), sources.kept(store, b, kind)
        if not old or not new or old.version == new.version:
            continue
        if old.path != new.path and any(s.path.startswith("lmexp/") for s in (old, new)):
            continue
        ours, theirs = dict(old.imports), dict(new.imports)
        pairs = [(old.path, old.text, new.path, new.text)]
        pairs += [(file, ours.get(file, ""), file, theirs.get(file, "")) for file in ours | theirs]
        for before, was, after, now in pairs:
            names = f"{before} {a.provenance.source}", f"{after} {b.provenance.source}"
            lines += unified_diff(was.splitlines(), now.splitlines(), *names, n=1, lineterm="")
    return "\n".join(lines)


def differences(a: Run, b: Run, *ignored: str) -> dict[str, tuple[Value, Value]]:
    """Where the same words are kept is no difference."""
    ours, theirs = (run.settings | {"source": run.provenance.source} for run in (a, b))
    keys = [k for k in ours | theirs if not (k in ignored or (a.data == b.data and names_data(k)))]
    return {k: (ours.get(k), theirs.get(k)) for k in keys if ours.get(k) != theirs.get(k)}


def refuse_other_data(a: Run, scored_on: str, changed: dict[str, tuple[Value, Value]]) -> None:
    causes = [
        f"{key} is {literal(ours)} in one and {literal(theirs)} in the other"
        for key, (ours, theirs) in changed.items()
        if names_data(key) and ours != theirs
    ]
    if a.scored_on != scored_on:
        raise LmexpError(
            f"Run {a.id} and its rival are scored on different data: "
            f"{listed(causes or ['the word list changed between them'])}. "
            "Train both on the same words and split."
        )
