"""The subcommands that talk to wandb."""

from typing import Annotated

from typer import Option

from lmexp.cli.options import StoreDir
from lmexp.terminal import counted, say, show

Project = Annotated[str | None, Option(help="The wandb project; by default the runs' own.")]
Entity = Annotated[str | None, Option(help="The wandb team or user.")]


def sync(
    project: Project = None,
    entity: Entity = None,
    timeout: Annotated[
        float, Option(help="Give up when the server is silent for this many seconds.")
    ] = 30,
    store: StoreDir = "runs",
) -> None:
    """Upload to wandb every run that is not there yet."""
    from lmexp.store.folder import Store
    from lmexp.tracking import uploads

    opened = Store(store)
    opened.sweep()  # explains an empty store
    count = uploads.sync(opened, timeout, project, entity)
    say(f"Uploaded {counted(count, 'run')}; none is left to upload.")


def dashboard(project: Project = None, entity: Entity = None, store: StoreDir = "runs") -> None:
    """Create or update a W&B workspace for the store's sweeps."""
    from lmexp.reporting.recommendation import searches
    from lmexp.store.folder import Store
    from lmexp.tracking import uploads

    opened = Store(store)
    show(uploads.dashboard(opened, project, entity, searches(opened)))
