"""The subcommands that use a trained model."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lmexp.cli import options
from lmexp.cli.options import DataPath, RunId, StoreDir, TableOrJson, Trust, api, printing
from lmexp.terminal import LmexpError, counted, say, show


def sample(
    run: RunId = None,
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
    data: DataPath = None,
    trust_source: Trust = False,
    store: StoreDir = "runs",
) -> None:
    """Draw words from a model."""
    from lmexp.inference.sampling import Cut

    model = api.load_model(run, store, data=data, trust_source=trust_source)
    controls: Any = {"prefix": prefix, "temperature": temperature, "top_k": top_k, "seed": seed}
    controls |= {"min_length": min_length, "ends_with": ends_with, "match": match}
    words = model.sample(n, novel=novel, max_length=max_length, **controls)
    is_text, apart = model.settings["data.kind"] == "text", n > 1 and "\n" in "".join(words)
    for number, word in enumerate(words, 1):
        heading = f"--- sample {number} ---\n" if apart else "\n" * (is_text and number > 1)
        show(heading + word)
    if is_text:
        return
    if len(words) < n:
        found = counted(len(words), "new word" if novel else "word")
        say(f"Found only {found} of {n:,}. Ask for less, or raise --temperature.")
    if cut := sum(isinstance(word, Cut) for word in words):
        whole = f"--match '^.{{1,{max_length}}}$' draws whole words instead"
        say(f"Cut at {max_length} characters: {cut:,} of {len(words):,}. {whole}.")
    if words and not novel:
        with suppress(LmexpError):  # the list has moved, and sampling does not need it
            copies = sum(word in model.data.known for word in words)
            say(f"Copies from the list: {copies:,} of {len(words):,}. --novel leaves them out.")


def score(
    words: Annotated[list[str] | None, Argument(metavar="[WORD]...")] = None,
    file: Annotated[
        Path | None, Option(help="A UTF-8 file with a word on each line, or one text.")
    ] = None,
    run: Annotated[str | None, Option(help="By default the latest sweep's best run.")] = None,
    form: TableOrJson = "table",
    trust_source: Trust = False,
    store: StoreDir = "runs",
) -> None:
    """Give the log-probability of words, and of each of their tokens."""
    try:
        content = file.read_text("utf-8-sig") if file else ""
    except (OSError, UnicodeDecodeError) as error:
        raise LmexpError(f"Cannot read {file}: {error}. It must be UTF-8 text.") from error
    model = api.load_model(run, store, trust_source=trust_source)
    whole = model.settings["data.kind"] == "text"
    lines = [content] if whole else [line.strip() for line in content.split("\n")]
    if not (given := [*(words or []), *filter(None, lines)]):
        raise LmexpError("There is nothing to score. Give some words, or --file with one a line.")
    scores = model.score(given)
    for error_text in filter(None, (score.error for score in scores)):
        say(f"Not scored: {error_text}")
    if form == "json":
        return printing.print_json([asdict(score) for score in scores])
    printing.print_word_scores(scores)


def evaluate(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Several are an ensemble; by default the best run."),
    ] = None,
    split: options.SplitName = "val",
    mix_ngram: Annotated[bool, Option("--mix-ngram", help="Also mix with the n-gram.")] = False,
    form: TableOrJson = "table",
    data: DataPath = None,
    trust_source: Trust = False,
    store: StoreDir = "runs",
) -> None:
    """Score a model on its list: overall, on seen and unseen words, and by position."""
    names: Sequence[str | None] = runs or [None]
    models = [api.load_model(run, store, data=data, trust_source=trust_source) for run in names]
    scores = api.evaluate(*models, split=split, mix_ngram=mix_ngram)
    if models[0].settings["data.folds"] != 1:
        say("A run keeps its first fold's model, so this is not the figure over all its folds.")
    if form == "json":
        return printing.print_json(scores)
    printing.print_evaluation(scores, models[0].settings)


def export(
    words: Annotated[list[str], Argument(metavar="[RUN] DIR", help="By default the best run.")],
    trust_source: Trust = False,
    store: StoreDir = "runs",
) -> None:
    """Write a model as a folder that samples and scores with torch and safetensors alone."""
    *runs, folder = words
    if len(runs) > 1 or (not runs and re.fullmatch(r"[0-9a-f]{8,12}|champion(:.*)?", folder)):
        raise LmexpError("Name the folder to write, as in `lmexp export DIR` or `export RUN DIR`.")
    api.load_model(runs[0] if runs else None, store, trust_source=trust_source).export(folder)
    say(f"Wrote {folder}. Try it with: python {shlex.quote(str(Path(folder, 'load.py')))}")
