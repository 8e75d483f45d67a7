"""`lmexp rm`, which says what would go and asks before it removes anything."""

from typing import Annotated

from typer import Argument, Option, confirm

from lmexp.cli.options import StoreFolder
from lmexp.errors import LmexpError
from lmexp.terminal import say
from lmexp.wording import counted, listed


def remove(
    ids: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Id prefixes.")] = None,
    sweep: Annotated[str | None, Option(metavar="S", help="A sweep, with its runs.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    store: StoreFolder = "runs",
) -> None:
    """Remove runs or a sweep. A champion's runs are kept, as are those of another sweep."""
    from lmexp.store import Store, removal

    if bool(ids) == bool(sweep):
        raise LmexpError("Name some runs, or one sweep with --sweep S.")
    opened = Store(store)
    if sweep:
        whole_sweep = opened.sweep(sweep)
        named_ids = list(whole_sweep.runs)
    else:
        whole_sweep = None
        named_ids = [opened.resolve(prefix) for prefix in ids or []]

    removable = removal.unneeded(opened, named_ids)
    n_kept = len(set(named_ids)) - len(removable)
    if n_kept:
        say(f"Keeping {counted(n_kept, 'run')} that another sweep or a champion needs.")
    if not whole_sweep and not removable:
        return

    megabytes = removal.size(opened, removable) / 1e6
    amount = f"{counted(len(removable), 'run')} ({megabytes:.1f} MB)"
    if whole_sweep:
        say(f"This removes sweep {whole_sweep.id} and {amount}.")
    else:
        say(f"This removes {amount}: {listed(removable)}.")
    if heirs := removal.heirs(opened, removable):
        say(
            f"These runs started from what goes, by init_from: {listed(heirs)}. "
            "They keep their weights, but can no longer be trained again."
        )

    if not yes:
        confirm("Go on?", abort=True, err=True)
    removed = removal.remove(opened, removable, whole_sweep)
    say(f"Removed {counted(len(removed), 'run')}.")
