"""The commands that talk to wandb."""

from typing import Annotated

from typer import Option

from lmexp.cli.options import StoreFolder
from lmexp.terminal import say, show
from lmexp.wording import counted

Project = Annotated[str | None, Option(help="The wandb project; by default the runs'.")]
Entity = Annotated[str | None, Option(help="The wandb team or user.")]


def sync(
    timeout: float = 30, project: Project = None, entity: Entity = None, store: StoreFolder = "runs"
) -> None:
    """Upload to wandb every run that is not there yet. It waits --timeout seconds for an answer."""
    from lmexp.store import Store
    from lmexp.tracking import commands
    from lmexp.tracking.ledger import Destination

    opened = Store(store)
    opened.sweep()  # If the store is empty, this raises the error that says so.
    n_uploaded = commands.sync(opened, timeout, Destination(project, entity))
    say(f"Uploaded {counted(n_uploaded, 'run')}; none is left to upload.")


def dashboard(project: Project = None, entity: Entity = None, store: StoreFolder = "runs") -> None:
    """Create or update a W&B workspace for the store's sweeps."""
    from lmexp.reporting import printing
    from lmexp.store import Store
    from lmexp.tracking import commands
    from lmexp.tracking.ledger import Destination

    opened = Store(store)
    url = commands.save_dashboard(opened, printing.searches(opened), Destination(project, entity))
    show(url)
