"""The `lmexp` command. Its modules are imported at their first use, so that --help is instant."""

import inspect
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer, confirm

from lmexp import process, terminal
from lmexp.errors import LmexpError
from lmexp.terminal import say, show
from lmexp.wording import counted, listed


def _lazy(name: str) -> Any:
    module = f"lmexp.{name}"
    return type("Lazy", (), {"__getattr__": lambda _, key: getattr(import_module(module), key)})()


if TYPE_CHECKING:
    from lmexp import api
    from lmexp.reporting import catalogue, markup, printing
    from lmexp.reporting import challenges as verdicts
    from lmexp.studies import lookup
    from lmexp.tracking import mirror
else:
    api, folder, lookup = map(_lazy, ("api", "store.folder", "studies.lookup"))
    catalogue, printing = map(_lazy, ("reporting.catalogue", "reporting.printing"))
    markup = _lazy("reporting.markup")
    mirror, verdicts = map(_lazy, ("tracking.mirror", "reporting.challenges"))

_ABOUT = "Read the results of `python -m lmexp.train`."
_PLAIN: Any = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
app = Typer(help=_ABOUT, no_args_is_help=True, **_PLAIN)

Sweep = Annotated[str, Option("--sweep", metavar="S", help="A sweep's name or id prefix.")]
Run = Annotated[str | None, Argument(help="An id prefix, or champion; by default the best run.")]
Form = Annotated[Literal["table", "json"], Option("--format", help="How to print.")]
Split = Annotated[Literal["val", "test"], Option(help="Keep test for the final report.")]
Rows = Literal["table", "csv", "json"]
Several = list[str] | None


def _shared(
    eps: Annotated[float | None, Option(help="The smallest worthwhile gain.")] = None,
    table: Annotated[str | None, Option(metavar="FILE", help="Any project's runs, as CSV.")] = None,
    metric: Annotated[str | None, Option(help="The table's column of scores.")] = None,
    keys: Annotated[str | None, Option(metavar="A,B", help="Its columns of settings.")] = None,
    where: Annotated[Several, Option(metavar="TEST", help="As in seed=0 or 'steps<9'.")] = None,
    cost: Annotated[str | None, Option(help="A column; by default the numeric keys.")] = None,
    maximize: Annotated[bool, Option("--maximize", help="Higher is better.")] = False,
    unfinished: Annotated[bool, Option("--unfinished", help="Keep unfinished rows.")] = False,
    data: Annotated[Several, Option(metavar="PATH", help="A file of its words, if moved.")] = None,
    trust_source: Annotated[bool, Option("--trust-source", help="Run a stranger's code.")] = False,
    project: Annotated[str | None, Option(help="The wandb project; by default the runs'.")] = None,
    entity: Annotated[str | None, Option(help="The wandb team or user.")] = None,
    store: Annotated[str, Option(metavar="DIR", help="The store's folder.")] = "runs",
) -> None:
    """The options that several commands take."""


ANSWERS = "eps", "table", "metric", "keys", "where", "cost", "maximize", "unfinished"


def command(*shared: str, name: str | None = None) -> Callable[[Callable[..., None]], None]:
    """Its `**given` has `store`, and those of the shared options that the user has given."""

    def register(function: Callable[..., None]) -> None:
        def run(**given: Any) -> None:
            unused = [key for key in shared if given[key] is None or given[key] is False]
            function(**{key: value for key, value in given.items() if key not in unused})

        *own, _ = inspect.signature(function).parameters.values()
        added = map(inspect.signature(_shared).parameters.__getitem__, (*shared, "store"))
        vars(run)["__signature__"] = inspect.Signature([*own, *added])
        run.__annotations__ = function.__annotations__ | _shared.__annotations__
        app.command(name or function.__name__, help=function.__doc__)(run)

    return register


@command(*ANSWERS)
def recommend(sweep: Sweep = "latest", form: Form = "table", **given: Any) -> None:
    """Say which configuration to use, and whether that is settled."""
    printing.print_answer(api.recommend(sweep, **given), form)


@command(*ANSWERS, "trust_source")
def report(
    sweep: Annotated[Several, Option(metavar="S", help="Repeat it for several sweeps.")] = None,
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
    figures: Annotated[Path | None, Option(metavar="DIR", help="Save each figure here.")] = None,
    figure_format: Annotated[Literal["png", "svg", "pdf"], Option(help="For --figures.")] = "png",
    wandb: Annotated[bool, Option("--wandb", help="Also log it as a wandb analysis run.")] = False,
    **given: Any,
) -> None:
    """Write one self-contained HTML page: the answer, figures, runs and samples."""
    from lmexp.reporting.html import page

    store, eps, trust = (given.pop(key, None) for key in ("store", "eps", "trust_source"))
    names = [] if given else sweep or ["latest"]
    sections = [page.Section(lookup.open_study(store, name), eps, trust) for name in names]
    found = api.recommend(eps=eps, **given) if given else None
    html, exhibits = page.of_table(given, found, eps) if found else page.of_sweeps(sections)
    page.write(html, exhibits, out, figures, figure_format)
    say(f"Wrote {out}")
    for section in sections if wandb else ():
        section.log(exhibits)


@command(*ANSWERS)
def plateau(
    key: Annotated[str, Argument(help="A setting that the sweep varies, such as block_size.")],
    sweep: Sweep = "latest",
    form: Annotated[Rows, Option("--format")] = "table",
    **given: Any,
) -> None:
    """Say where returns diminish, and how sure that is."""
    found = api.plateau(key, sweep, **given)
    if form == "json":
        return printing.print_json([curve.as_dict() for curve in found])
    if form == "csv":
        return printing.print_csv([row for curve in found for row in curve.rows])
    for curve in found:
        terminal.table(*curve.table)
        show("\n".join(["", *curve.lines, ""]))


@command(*ANSWERS)
def forecast(
    at: Annotated[list[str], Option(metavar="KEY=VALUE", help="A size, such as steps=200000.")],
    sweep: Sweep = "latest",
    form: Form = "table",
    **given: Any,
) -> None:
    """Say what a size that was not trained would reach, and how sure that is."""
    try:
        sizes = {key: float(size) for key, size in (word.rsplit("=", 1) for word in at)}
    except ValueError as error:
        raise LmexpError("--at takes a key and a number, as in --at steps=200000.") from error
    printing.print_answer(api.forecast(sizes, sweep, **given), form)


@command()
def compare(a: str, b: str, split: Split = "val", form: Form = "table", **given: Any) -> None:
    """Say which of two runs is better, and what differs. A sweep stands for its recommendation."""
    found = api.compare(a, b, split=split, **given)
    printing.print_json(found.as_dict()) if form == "json" else printing.print_comparison(found)


@command()
def challenges(name: str | None = None, form: Form = "table", **given: Any) -> None:
    """List a series of challenges, the oldest first; by default the latest series."""
    series = (store := folder.Store(given["store"])).series(name)
    if form == "json":
        return printing.print_json([found.as_dict() for found in series.challenges])
    terminal.table(*verdicts.table(series))
    show(f"\n{verdicts.progress(store, series)}")


@command("where")
def runs(
    sweep: Sweep = "latest",
    every: Annotated[bool, Option("--all", help="Every run in the store.")] = False,
    sort: Annotated[str | None, Option(metavar="KEY", help="-KEY has the largest first.")] = None,
    form: Annotated[Literal[Rows, "markdown", "latex"], Option("--format")] = "table",
    **given: Any,
) -> None:
    """List a sweep's runs. Markdown and LaTeX fold the seeds, for a document."""
    if every and sweep != "latest":
        raise LmexpError("Give --sweep or --all, not both.")
    found = lookup.stored_runs(folder.Store(given["store"]), None if every else sweep)
    found = catalogue.select(found, given.get("where", []), sort)
    if form in ("json", "csv"):
        (printing.print_json if form == "json" else printing.print_csv)([r.row() for r in found])
    elif form != "table":
        print(markup.latex(found) if form == "latex" else markup.markdown(found))
    elif found:
        terminal.table(*catalogue.runs_table(found))
    else:
        say("No runs to list. Train with `python -m lmexp.train`, or pass --store DIR.")


@command()
def sweeps(form: Form = "table", **given: Any) -> None:
    """List the sweeps, the latest last."""
    (store := folder.Store(given["store"])).sweep()  # explains an empty store
    rows = [catalogue.sweep_row(store, sweep) for sweep in store.sweeps()]
    printing.print_json(rows) if form == "json" else printing.print_sweeps(rows)


@command(name="show")
def details(run: Run = None, form: Form = "table", **given: Any) -> None:
    """Give a run's scores, settings and origin, and the command that trains it."""
    if form == "json":
        return printing.print_json(api.show(run, **given))
    store = folder.Store(given["store"])
    printing.print_facts(catalogue.facts(store, lookup.find_run(store, run)))


@command()
def rm(
    ids: Annotated[Several, Argument(metavar="[RUN]...", help="Id prefixes.")] = None,
    sweep: Annotated[str | None, Option(metavar="S", help="A sweep, with its runs.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    **given: Any,
) -> None:
    """Remove runs or a sweep. A champion's runs are kept, as are those of another sweep."""
    from lmexp.store import removal

    if bool(ids) == bool(sweep):
        raise LmexpError("Name some runs, or one sweep with --sweep S.")
    store = folder.Store(given["store"])
    whole = store.sweep(sweep) if sweep else None
    named = list(whole.runs) if whole else [store.resolve(prefix) for prefix in ids or []]
    going = removal.unneeded(store, named)
    if kept := len({*named}) - len(going):
        say(f"Keeping {counted(kept, 'run')} that another sweep or a champion needs.")
    if not (whole or going):
        return
    what = f"{counted(len(going), 'run')} ({removal.size(store, going) / 1e6:.1f} MB)"
    say(f"This removes {f'sweep {whole.id} and {what}' if whole else f'{what}: {listed(going)}'}.")
    if heirs := removal.heirs(store, going):
        lose = "They keep their weights, but can no longer be trained again."
        say(f"These runs started from what goes, by init_from: {listed(heirs)}. {lose}")
    if yes or confirm("Go on?", abort=True, err=True):
        say(f"Removed {counted(len(removal.remove(store, going, whole)), 'run')}.")


@command("data", "trust_source")
def sample(
    run: Run = None,
    n: Annotated[int, Option("-n", help="How many words.")] = 20,
    prefix: Annotated[str, Option(help="How every word starts, or a text's prompt.")] = "",
    temperature: Annotated[float, Option(help="Below 1 is safer, above 1 wilder.")] = 1.0,
    top_k: Annotated[int | None, Option(help="Draw from the K likeliest characters.")] = None,
    seed: Annotated[int | None, Option(help="Makes the draw repeatable.")] = None,
    novel: Annotated[bool, Option("--novel", help="Only words that are not in the data.")] = False,
    max_length: Annotated[int, Option(help="Cut longer words here; a text's new tokens.")] = 64,
    min_length: Annotated[int, Option(help="Only whole words of this length or more.")] = 0,
    ends_with: Annotated[str, Option(help="Only whole words with this ending.")] = "",
    match: Annotated[str | None, Option(help="Only whole words that hold this regex.")] = None,
    **given: Any,
) -> None:
    """Draw words from a model."""
    model = api.load_model(run, **given)
    controls: Any = {"prefix": prefix, "temperature": temperature, "top_k": top_k, "seed": seed}
    controls |= {"min_length": min_length, "ends_with": ends_with, "match": match}
    words = model.sample(n, novel=novel, max_length=max_length, **controls)
    printing.print_samples(words, model.settings["data.kind"] == "text")
    if len(words) < n:
        found = counted(len(words), "new word" if novel else "word")
        say(f"Found only {found} of {n:,}. Ask for less, or raise --temperature.")
    if words and not novel and model.settings["data.kind"] == "list":
        with suppress(LmexpError):  # the list has moved, and sampling does not need it
            copies = sum(word in model.data.known for word in words)
            say(f"Copies from the list: {copies:,} of {len(words):,}. --novel leaves them out.")


@command("trust_source")
def score(
    words: Annotated[Several, Argument(metavar="[WORD]...")] = None,
    file: Annotated[Path | None, Option(help="UTF-8: a word on each line, or one text.")] = None,
    run: Annotated[str | None, Option(help="By default the latest sweep's best run.")] = None,
    form: Form = "table",
    **given: Any,
) -> None:
    """Give the log-probability of words, and of each of their tokens."""
    try:
        content = file.read_text("utf-8-sig") if file else ""
    except (OSError, UnicodeDecodeError) as error:
        raise LmexpError(f"Cannot read {file}: {error}. It must be UTF-8 text.") from error
    model = api.load_model(run, **given)
    whole = model.settings["data.kind"] == "text"
    lines = [content] if whole else [line.strip() for line in content.split("\n")]
    if not (scores := model.score([*(words or []), *filter(None, lines)])):
        raise LmexpError("There is nothing to score. Give some words, or --file with one a line.")
    for reason in filter(None, (score.error for score in scores)):
        say(f"Not scored: {reason}")
    printing.print_json([*map(asdict, scores)]) if form == "json" else printing.print_scores(scores)


@command("data", "trust_source", name="eval")
def evaluate(
    runs: Annotated[Several, Argument(metavar="[RUN]...", help="Several are an ensemble.")] = None,
    split: Split = "val",
    mix_ngram: Annotated[bool, Option("--mix-ngram", help="Also mix with the n-gram.")] = False,
    form: Form = "table",
    **given: Any,
) -> None:
    """Score a model on its list: overall, on seen and unseen words, and by position."""
    models = [api.load_model(run or None, **given) for run in runs or [""]]
    scores = api.evaluate(*models, split=split, mix_ngram=mix_ngram)
    if models[0].settings["data.folds"] != 1:
        say("A run keeps its first fold's model, so this is not the figure over all its folds.")
    if form == "json":
        return printing.print_json(scores)
    printing.print_evaluation(scores, models[0].settings)


@command("trust_source")
def export(words: Annotated[list[str], Argument(metavar="[RUN] DIR")], **given: Any) -> None:
    """Write a model, by default the best, as a folder that needs only torch and safetensors."""
    *runs, place = words
    if len(runs) > 1 or (not runs and re.fullmatch(r"[0-9a-f]{8,12}|champion(:.*)?", place)):
        raise LmexpError("Name the folder to write, as in `lmexp export DIR` or `export RUN DIR`.")
    api.load_model(runs[0] if runs else None, **given).export(place)
    say(f"Wrote {place}. Try it with: python {shlex.quote(str(Path(place, 'load.py')))}")


@command()
def data(
    words: Annotated[Several, Argument(metavar="[PATH] [data.KEY=VALUE]...")] = None,
    column: Annotated[str | None, Option(help="Short for data.column.")] = None,
    encoding: Annotated[str | None, Option(help="Short for data.encoding.")] = None,
    form: Form = "table",
    **_: Any,
) -> None:
    """Audit a word list before training on it."""
    from lmexp.data.splits import load
    from lmexp.launch.app import compose_spec
    from lmexp.models.baselines import describe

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


@command("project", "entity")
def sync(timeout: float = 30, **given: Any) -> None:
    """Upload to wandb every run that is not there yet. It waits --timeout seconds for an answer."""
    (store := folder.Store(given.pop("store"))).sweep()  # explains an empty store
    say(f"Uploaded {counted(mirror.sync(store, timeout, given), 'run')}; none is left to upload.")


@command("project", "entity")
def dashboard(**given: Any) -> None:
    """Create or update a W&B workspace for the store's sweeps."""
    store = folder.Store(given.pop("store"))
    show(mirror.dashboard(store, printing.searches(store), given))


def main() -> None:
    with process.command():
        app(prog_name="lmexp")
