"""Decides whether the stored files of a run may be executed."""

from lmexp.errors import LmexpError
from lmexp.models import families
from lmexp.package import meaning
from lmexp.parts import finding
from lmexp.parts.source import Source, text_of
from lmexp.store.folder import Store
from lmexp.store.records import Run
from lmexp.store.sources import kept
from lmexp.wording import listed


def runnable(store: Store, run: Run, trust: bool, kind: str = "model") -> Source:
    """Return the source of one of a run's parts, if it may be executed.

    A store may come from anyone. So its source has to be one that was once the user's own, or be
    the same as the local one, unless the user says to `trust` it.
    """
    stored = kept(store, run, kind)
    if not stored:
        raise LmexpError(f"The store has no copy of run {run.id}'s {kind}. Train it again.")
    if trust or stored.trusted:
        return stored

    name = str(run.settings[kind])
    local = families.bundled(kind, name)
    path = finding.files(kind).get(name)
    # Finding a user's file executes it, so that is left out if its text already differs.
    if not local and path and meaning(text_of(path)) == meaning(stored.text):
        local = finding.find(kind, name)
    if local and local.version == stored.version:
        return local

    change = (
        f"your {name} has changed since" if local or path else f"there is no {stored.path} here"
    )
    hashes = run.sources[kind].values()
    copies = listed(store.shown / f"sources/{file_hash}.py" for file_hash in hashes)
    raise LmexpError(
        f"Run {run.id} needs the {kind} that trained it, and {change}. The store has it, in "
        f"{copies}. To execute that, pass --trust-source (in Python, or with {kind}=NAME@RUN, "
        "trust_source=true)."
    )
