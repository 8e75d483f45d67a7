"""When the stored files of a run may be executed."""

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
    """The run's source, if it is the same as the local one, was once the user's own, or they say
    so. A store may come from anyone."""
    name, source = str(run.settings[kind]), kept(store, run, kind)
    if not source:
        raise LmexpError(f"The store has no copy of run {run.id}'s {kind}. Train it again.")
    if trust or source.trusted:
        return source
    own, path = families.bundled(kind, name), finding.files(kind).get(name)
    if not own and path and meaning(text_of(path)) == meaning(source.text):
        own = finding.find(kind, name)
    if own and own.version == source.version:
        return own
    change = f"your {name} has changed since" if own or path else f"there is no {source.path} here"
    copies = listed(store.shown / f"sources/{name}.py" for name in run.sources[kind].values())
    raise LmexpError(
        f"Run {run.id} needs the {kind} that trained it, and {change}. The store has it, in "
        f"{copies}. To execute that, pass --trust-source (in Python, or with {kind}=NAME@RUN, "
        "trust_source=true)."
    )
