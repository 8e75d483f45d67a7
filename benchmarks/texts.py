"""Running text: Bengio's experiment on Brown, and what a longer text costs."""

import math
import random

import lmexp
from benchmarks.harness import NO_WANDB, Bench, section
from benchmarks.processes import Usage
from benchmarks.timing import standard_second
from lmexp.data import files
from lmexp.data.readers.brown import read_brown


@section
def bengio(bench: Bench) -> None:
    """experiment=bengio as a whole process. Perplexity; the test split is read once."""
    bench.warm_up()
    store = bench.new_store()
    overrides = ("experiment=bengio", *bench.copy_for("brown"), NO_WANDB)
    usage = bench.train(*overrides, store=store, memory=True)
    bench.line("standard seconds", usage.seconds / standard_second(), "{:.0f}", most=600)
    bench.line("peak memory", usage.megabytes, "{:,.0f} MB", most=2000)
    model = lmexp.load_model(store=store)
    for split, most_alone, most_mixed in [("val", math.inf, math.inf), ("test", 284, 259)]:
        scores = lmexp.evaluate(model, split=split, mix_ngram=True)
        bench.line(f"{split}: alone", scores["perplexity"], "{:.1f}", most=most_alone)
        mixed = math.exp(scores["mixed_nll"])
        bench.line(f"{split}: with the trigram", mixed, "{:.1f}", most=most_mixed)


def _train_on_copies(
    bench: Bench, sentences: list[list[str]], times: int, rng: random.Random
) -> Usage:
    shuffled = [" ".join(rng.sample(words, len(words))) for words in sentences * times]
    path = bench.folder / f"text{times}.txt"
    path.write_text("\n".join(shuffled))
    min_count = 4 * times  # which keeps the vocabulary the same
    data = (f"data.path={path}", "data.kind=text", "data.unit=word", f"data.min_count={min_count}")
    usage = bench.train(*data, "steps=100", "n_hidden=30", NO_WANDB, memory=True)
    bench.line(f"{times} times Brown: time", usage.seconds, "{:.1f} s")
    bench.line(f"{times} times Brown: peak memory", usage.megabytes, "{:,.0f} MB")
    return usage


@section
def long_text(bench: Bench) -> None:
    """100 steps by word, baselines included, on copies of Brown with shuffled sentences."""
    brown = files.locate(bench.spec("data=brown", *bench.copy_for("brown")).data)
    sentences = [sentence.split() for sentence in read_brown(brown).split(" . ")]
    rng = random.Random(0)
    bench.warm_up()
    one = _train_on_copies(bench, sentences, 1, rng)
    ten = _train_on_copies(bench, sentences, 10, rng)
    bench.line("time for ten times the text", ten.seconds / one.seconds, "{:.1f}×", most=10)
    bench.line("memory for ten times the text", ten.megabytes / one.megabytes, "{:.1f}×", most=10)
