"""The subcommands that list, remove and upload what a store holds, and audit a word list."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, confirm

from lmexp import terminal
from lmexp.cli.options import RunId, StoreDir, SweepName, TableOrJson, folder, printing
from lmexp.terminal import LmexpError, counted, listed, number, say, show


def runs(
    sweep: SweepName = "latest",
    every: Annotated[bool, Option("--all", help="Every run in the store.")] = False,
    where: Annotated[
        list[str] | None, Option(metavar="TEST", help="As in seed=0 or 'val_nll<2.2'; repeatable.")
    ] = None,
    sort: Annotated[
        str | None, Option(metavar="KEY", help="A column; -KEY puts the largest first.")
    ] = None,
    form: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"],
        Option("--format", help="The last two fold the seeds, for a document."),
    ] = "table",
    store: StoreDir = "runs",
) -> None:
    """List a sweep's runs."""
    from lmexp.reporting import catalogue, tables
    from lmexp.studies.lookup import stored_runs

    if every and sweep != "latest":
        raise LmexpError("Give --sweep or --all, not both.")
    found = stored_runs(folder.Store(store), None if every else sweep)
    if where or sort:
        found = catalogue.select(found, where or [], sort)
    if form == "json":
        printing.print_json([run.row() for run in found])
    elif form == "csv":
        printing.print_csv([run.row() for run in found])
    elif form == "table":
        printing.print_runs(found)
    else:
        print(tables.latex(found) if form == "latex" else tables.markdown(found))


def sweeps(form: TableOrJson = "table", store: StoreDir = "runs") -> None:
    """List the sweeps, the latest last."""
    from lmexp.reporting import catalogue

    opened = folder.Store(store)
    opened.sweep()  # explains an empty store
    found = [(sweep, catalogue.sweep_row(opened, sweep)) for sweep in opened.sweeps()]
    if form == "json":
        return printing.print_json([row for _, row in found])
    cells = []
    for sweep, row in found:
        date, size = str(row["date"])[:16].replace("T", " "), f"{int(row['bytes'] or 0) / 1e6:.1f}"
        score = number(best if isinstance(best := row["best_val_nll"], float) else None)
        about = [sweep.id, str(row["runs"]), date, str(row["data"])]
        cells.append([*about, score, size, " ".join(sweep.command)])
    terminal.table(["sweep", "runs", "date", "data", "best NLL", "MB", "arguments"], cells)


def challenges(
    name: Annotated[str | None, Option(help="The series; by default the latest.")] = None,
    form: TableOrJson = "table",
    store: StoreDir = "runs",
) -> None:
    """List a series of challenges, the oldest first."""
    from lmexp.reporting import challenges as words

    series = folder.Store(store).series(name)
    if form == "json":
        return printing.print_json([found.as_dict() for found in series.challenges])
    terminal.table(*words.table(series))
    show(f"\n{words.progress(folder.Store(store), series)}")


def details(run: RunId = None, form: TableOrJson = "table", store: StoreDir = "runs") -> None:
    """Give a run's scores, settings and origin, and the command that trains it."""
    from lmexp.reporting import catalogue
    from lmexp.studies.lookup import find_run

    opened = folder.Store(store)
    found = find_run(opened, run)
    if form == "json":
        return printing.print_json(catalogue.details(opened, found))
    printing.print_facts(catalogue.facts(opened, found))


def rm(
    ids: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Id prefixes.")] = None,
    sweep: Annotated[str | None, Option(metavar="S", help="A sweep, with its runs.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    store: StoreDir = "runs",
) -> None:
    """Remove runs or a sweep. A champion's runs are kept, as are those of another sweep."""
    from lmexp.store import removal

    if bool(ids) == bool(sweep):
        raise LmexpError("Name some runs, or one sweep with --sweep S.")
    opened = folder.Store(store)
    whole = opened.sweep(sweep) if sweep else None
    named = list(whole.runs) if whole else [opened.resolve(prefix) for prefix in ids or []]
    plan = removal.Removal.plan(opened, named, whole)
    if plan.kept:
        say(f"Keeping {counted(len(plan.kept), 'run')} that another sweep or a champion needs.")
    if not (whole or plan.runs):
        return
    what = f"{counted(len(plan.runs), 'run')} ({removal.size(opened, plan.runs) / 1e6:.1f} MB)"
    ids = plan.runs
    say(f"This removes {f'sweep {whole.id} and {what}' if whole else f'{what}: {listed(ids)}'}.")
    if heirs := plan.heirs():
        say(
            f"These runs started from what goes, by init_from: {listed(heirs)}. They keep their "
            "weights, but can no longer be trained again."
        )
    if yes or confirm("Go on?", abort=True, err=True):
        say(f"Removed {counted(len(plan.carry_out()), 'run')}.")


def data(
    words: Annotated[list[str] | None, Argument(metavar="[PATH] [data.KEY=VALUE]...")] = None,
    column: Annotated[str | None, Option(help="Short for data.column.")] = None,
    encoding: Annotated[str | None, Option(help="Short for data.encoding.")] = None,
    form: TableOrJson = "table",
    store: Annotated[str, Option(hidden=True)] = "runs",  # accepted, as everywhere, and not needed
) -> None:
    """Audit a word list before training on it."""
    from lmexp.data.splits import load
    from lmexp.launch.app import compose_spec
    from lmexp.store.datasets import describe

    overrides = [w if "=" in w and not Path(w).exists() else f"data.path={w}" for w in words or []]
    if len(paths := [w[10:] for w in overrides if w.startswith("data.path=")]) > 1:
        raise LmexpError(
            f"data.path takes one path, and got {listed(paths)}. To read them as one, put them in "
            "a folder and give that. A validation file is data.val_path=FILE."
        )
    overrides += [f"data.{k}={v}" for k, v in {"column": column, "encoding": encoding}.items() if v]
    audit = describe(load(compose_spec(overrides).data))
    if form == "json":
        return printing.print_json(audit)
    printing.print_facts(printing.audit_facts(audit))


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
    from lmexp.tracking import mirror

    opened = folder.Store(store)
    opened.sweep()  # explains an empty store
    count = mirror.sync(opened, timeout, project, entity)
    say(f"Uploaded {counted(count, 'run')}; none is left to upload.")


def dashboard(project: Project = None, entity: Entity = None, store: StoreDir = "runs") -> None:
    """Create or update a W&B workspace for the store's sweeps."""
    from lmexp.reporting.recommendation import searches
    from lmexp.tracking import mirror

    opened = folder.Store(store)
    show(mirror.dashboard(opened, project, entity, searches(opened)))
