"""The commands that use a trained model."""

import re
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from lmexp.cli.options import Format, MovedData, Run, Split, StoreFolder, TrustSource
from lmexp.errors import LmexpError
from lmexp.terminal import say
from lmexp.wording import counted

if TYPE_CHECKING:
    from lmexp.inference.model import Model

_RUN_NAME = re.compile(r"[0-9a-f]{8,12}|champion(:.*)?")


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
    data: MovedData = None,
    trust_source: TrustSource = False,
    store: StoreFolder = "runs",
) -> None:
    """Draw words from a model."""
    from lmexp import api
    from lmexp.reporting import printing

    model = api.load_model(run, store, data=data, trust_source=trust_source)
    words = model.sample(
        n,
        prefix=prefix,
        temperature=temperature,
        top_k=top_k,
        seed=seed,
        novel=novel,
        max_length=max_length,
        min_length=min_length,
        ends_with=ends_with,
        match=match,
    )
    is_text = model.settings["data.kind"] == "text"
    printing.print_samples(words, is_text)
    if len(words) < n:
        amount = counted(len(words), "new word" if novel else "word")
        say(f"Found only {amount} of {n:,}. Ask for less, or raise --temperature.")
    if words and not novel and not is_text:
        _say_copies(model, words)


def _say_copies(model: "Model", words: list[str]) -> None:
    try:
        known_words = model.data.known
    except LmexpError:
        return  # The list has moved, and sampling does not need it.
    n_copies = sum(word in known_words for word in words)
    say(f"Copies from the list: {n_copies:,} of {len(words):,}. --novel leaves them out.")


def score(
    words: Annotated[list[str] | None, Argument(metavar="[WORD]...")] = None,
    file: Annotated[Path | None, Option(help="UTF-8: a word on each line, or one text.")] = None,
    run: Annotated[str | None, Option(help="By default the latest sweep's best run.")] = None,
    form: Format = "table",
    trust_source: TrustSource = False,
    store: StoreFolder = "runs",
) -> None:
    """Give the log-probability of words, and of each of their tokens."""
    from lmexp import api
    from lmexp.reporting import printing

    content = _read_utf8(file) if file else ""
    model = api.load_model(run, store, trust_source=trust_source)
    if model.settings["data.kind"] == "text":
        entries = [content]
    else:
        entries = [line.strip() for line in content.split("\n")]
    from_file = [entry for entry in entries if entry]

    scores = model.score((words or []) + from_file)
    if not scores:
        raise LmexpError("There is nothing to score. Give some words, or --file with one a line.")
    for word_score in scores:
        if word_score.error:
            say(f"Not scored: {word_score.error}")
    if form == "json":
        printing.print_json([asdict(word_score) for word_score in scores])
    else:
        printing.print_scores(scores)


def _read_utf8(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise LmexpError(f"Cannot read {file}: {error}. It must be UTF-8 text.") from error


def evaluate(
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="Several are an ensemble.")
    ] = None,
    split: Split = "val",
    mix_ngram: Annotated[bool, Option("--mix-ngram", help="Also mix with the n-gram.")] = False,
    form: Format = "table",
    data: MovedData = None,
    trust_source: TrustSource = False,
    store: StoreFolder = "runs",
) -> None:
    """Score a model on its list: overall, on seen and unseen words, and by position."""
    from lmexp import api
    from lmexp.reporting import printing

    if runs:
        models = [api.load_model(run, store, data=data, trust_source=trust_source) for run in runs]
    else:
        models = [api.load_model(None, store, data=data, trust_source=trust_source)]
    scores = api.evaluate(*models, split=split, mix_ngram=mix_ngram)
    settings = models[0].settings
    if settings["data.folds"] != 1:
        say("A run keeps its first fold's model, so this is not the figure over all its folds.")
    if form == "json":
        printing.print_json(scores)
    else:
        printing.print_evaluation(scores, settings)


def export(
    words: Annotated[list[str], Argument(metavar="[RUN] DIR")],
    trust_source: TrustSource = False,
    store: StoreFolder = "runs",
) -> None:
    """Write a model, by default the best, as a folder that needs only torch and safetensors."""
    from lmexp import api

    if len(words) == 2:
        run = words[0]
    elif len(words) == 1 and not _RUN_NAME.fullmatch(words[0]):
        run = None
    else:
        raise LmexpError("Name the folder to write, as in `lmexp export DIR` or `export RUN DIR`.")
    folder = words[-1]
    api.load_model(run, store, trust_source=trust_source).export(folder)
    script = shlex.quote(str(Path(folder, "load.py")))
    say(f"Wrote {folder}. Try it with: python {script}")
