"""The `lmexp` command. Each subcommand imports what it needs, so that --help is instant."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from lmexp.errors import LmexpError
from lmexp.process import command
from lmexp.terminal import counted, say, show

app = typer.Typer(
    help="Read the results of `python -m lmexp.train`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StoreDir = Annotated[str, Option("--store", metavar="DIR", help="The store's folder.")]
SweepName = Annotated[str, Option("--sweep", metavar="S", help="A sweep's name or id prefix.")]
RunId = Annotated[
    str | None, Argument(help="An id prefix; by default the latest sweep's best run.")
]
DataPath = Annotated[
    str | None, Option("--data", metavar="PATH", help="The word list, if it has moved.")
]
TableOrJson = Annotated[Literal["table", "json"], Option("--format", help="How to print.")]
Eps = Annotated[float, Option(help="The smallest worthwhile gain, in nats.")]
Project = Annotated[str | None, Option(help="The wandb project; by default the runs' own.")]
Entity = Annotated[str | None, Option(help="The wandb team or user.")]


@app.command()
def runs(
    sweep: SweepName = "latest",
    every: Annotated[bool, Option("--all", help="Every run in the store.")] = False,
    form: Annotated[
        Literal["table", "csv", "json"], Option("--format", help="How to print.")
    ] = "table",
    store: StoreDir = "runs",
) -> None:
    """List a sweep's runs."""
    from lmexp.analysis import listing
    from lmexp.analysis.study import stored_runs
    from lmexp.runs.store import Store

    if every and sweep != "latest":
        raise LmexpError("Give --sweep or --all, not both.")
    found = stored_runs(Store(store), None if every else sweep)
    if form == "json":
        listing.print_json([run.row() for run in found])
    else:
        (listing.print_csv if form == "csv" else listing.print_runs)(found)


@app.command()
def sweeps(store: StoreDir = "runs") -> None:
    """List the sweeps, the latest last."""
    from lmexp.runs.store import Store
    from lmexp.terminal import table

    opened = Store(store)
    opened.sweep()  # explains an empty store
    table(
        ["sweep", "runs", "arguments"],
        [[s.id, str(len(s.runs)), " ".join(s.command)] for s in opened.sweeps()],
    )


@app.command()
def plateau(
    key: Annotated[str, Argument(help="A setting that the sweep varies, such as block_size.")],
    sweep: SweepName = "latest",
    eps: Eps = 0.01,
    form: TableOrJson = "table",
    store: StoreDir = "runs",
) -> None:
    """Say where returns diminish, and how sure that is."""
    from lmexp.analysis import listing, summary
    from lmexp.analysis.curves import curves
    from lmexp.analysis.study import open_study

    found = curves(open_study(store, sweep), key, eps)
    if form == "json":
        return listing.print_json([curve.as_dict() for curve in found])
    for curve in found:
        summary.print_curve(curve)
        show()


@app.command()
def report(
    sweep: Annotated[
        list[str] | None, Option(metavar="S", help="Repeat it for several sweeps.")
    ] = None,
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
    eps: Eps = 0.01,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also save each figure here.")
    ] = None,
    figure_format: Annotated[Literal["png", "svg"], Option(help="For --figures.")] = "png",
    wandb: Annotated[bool, Option("--wandb", help="Also log it as a wandb analysis run.")] = False,
    store: StoreDir = "runs",
) -> None:
    """Write one self-contained HTML page: the answer, figures, runs and samples."""
    from lmexp.analysis.report import Section, write
    from lmexp.analysis.study import open_study

    sections = [Section(open_study(store, name), eps) for name in sweep or ["latest"]]
    write(sections, out, figures, figure_format)
    say(f"Wrote {out}")
    for section in sections if wandb else ():
        section.log()


@app.command()
def sample(
    run: RunId = None,
    n: Annotated[int, Option("-n", help="How many words.")] = 20,
    prefix: Annotated[str, Option(help="How every word starts.")] = "",
    temperature: Annotated[float, Option(help="Below 1 is safer, above 1 wilder.")] = 1.0,
    top_k: Annotated[int | None, Option(help="Draw from the K likeliest characters.")] = None,
    seed: Annotated[int | None, Option(help="Makes the draw repeatable.")] = None,
    novel: Annotated[bool, Option("--novel", help="Only words that are not in the data.")] = False,
    max_length: Annotated[int, Option(help="Cut longer words here.")] = 64,
    data: DataPath = None,
    store: StoreDir = "runs",
) -> None:
    """Draw words from a model."""
    from lmexp.analysis.study import open_model

    words = open_model(store, run, data).sample(
        n,
        prefix=prefix,
        temperature=temperature,
        top_k=top_k,
        seed=seed,
        novel=novel,
        max_length=max_length,
    )
    for word in words:
        show(word)
    if len(words) < n:
        say(f"Found only {counted(len(words), 'new word')}. Raise --temperature for more.")


@app.command("eval")
def evaluate(
    run: RunId = None,
    split: Annotated[
        Literal["val", "test"], Option(help="Keep test for the final report.")
    ] = "val",
    mix_ngram: Annotated[bool, Option("--mix-ngram", help="Also mix with the n-gram.")] = False,
    form: TableOrJson = "table",
    data: DataPath = None,
    store: StoreDir = "runs",
) -> None:
    """Score a model: overall, on seen and unseen words, and by position."""
    from lmexp.analysis import listing, scoring
    from lmexp.analysis.study import open_model

    scores = scoring.evaluate(open_model(store, run, data), split, mix_ngram)
    (listing.print_json if form == "json" else listing.print_scores)(scores)


@app.command()
def data(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[PATH] [data.KEY=VALUE]...",
            help="The file, and data settings as for training.",
        ),
    ] = None,
    column: Annotated[str | None, Option(help="Short for data.column.")] = None,
    encoding: Annotated[str | None, Option(help="Short for data.encoding.")] = None,
    form: TableOrJson = "table",
    store: Annotated[str, Option(hidden=True)] = "runs",  # accepted, as everywhere, and not needed
) -> None:
    """Audit a word list before training on it."""
    from lmexp.analysis import listing
    from lmexp.data.dataset import load
    from lmexp.launch.app import compose_spec
    from lmexp.runs.datasets import describe

    overrides = [w if "=" in w and not Path(w).exists() else f"data.path={w}" for w in words or []]
    overrides += [f"data.{k}={v}" for k, v in {"column": column, "encoding": encoding}.items() if v]
    audit = describe(load(compose_spec(overrides).data))
    (listing.print_json if form == "json" else listing.print_audit)(audit)


@app.command()
def sync(
    project: Project = None,
    entity: Entity = None,
    timeout: Annotated[
        float, Option(help="Give up when the server is silent for this many seconds.")
    ] = 30,
    store: StoreDir = "runs",
) -> None:
    """Upload to wandb every run that is not there yet."""
    from lmexp.runs.store import Store
    from lmexp.tracking import uploads

    opened = Store(store)
    opened.sweep()  # explains an empty store
    count = uploads.sync(opened, timeout, project, entity)
    say(f"Uploaded {counted(count, 'run')}; all are online.")


@app.command()
def dashboard(project: Project = None, entity: Entity = None, store: StoreDir = "runs") -> None:
    """Create or update a W&B workspace for the store's sweeps."""
    from lmexp.runs.store import Store
    from lmexp.tracking import uploads

    show(uploads.dashboard(Store(store), project, entity))


def main() -> None:
    with command():
        app(prog_name="lmexp")
