"""Running text: Bengio's experiment on Brown, and what a longer text costs."""

import math
import random

import lmexp
from benchmarks.harness import Bench, standard_second
from lmexp.data import files
from lmexp.launch.app import compose_spec

OFF = "wandb.mode=disabled"


def bengio(bench: Bench) -> None:
    """experiment=bengio as a whole process. Perplexity; the test split is read once."""
    bench.train("steps=1")
    usage = bench.train(
        "experiment=bengio", *bench.copy_for("brown"), OFF, store=bench.folder, memory=True
    )
    bench.line("standard seconds", usage.seconds / standard_second(), "{:.0f}", most=600)
    bench.line("peak memory", usage.megabytes, "{:,.0f} MB", most=2000)
    for split, alone, mixed in [("val", math.inf, math.inf), ("test", 284, 259)]:
        scores = lmexp.evaluate(lmexp.load_model(store=bench.folder), split=split, mix_ngram=True)
        bench.line(f"{split}: alone", scores["perplexity"], "{:.1f}", most=alone)
        bench.line(
            f"{split}: with the trigram", math.exp(scores["mixed_nll"]), "{:.1f}", most=mixed
        )


def long_text(bench: Bench) -> None:
    """100 steps by word, baselines included, on copies of Brown with shuffled sentences."""
    path = files.locate(compose_spec(["data=brown", *bench.copy_for("brown")]).data)
    sentences, rng = [s.split() for s in files.read_brown(path).split(" . ")], random.Random(0)
    bench.train("steps=1")
    usages = []
    for times in (1, 10):
        text = bench.folder / f"text{times}.txt"
        text.write_text("\n".join(" ".join(rng.sample(s, len(s))) for s in sentences * times))
        words = (
            f"data.path={text}",
            "data.kind=text",
            "data.unit=word",
            f"data.min_count={4 * times}",
        )
        usages.append(bench.train(*words, "steps=100", "n_hidden=30", OFF, memory=True))
        bench.line(f"{times} times Brown: time", usages[-1].seconds, "{:.1f} s")
        bench.line(f"{times} times Brown: peak memory", usages[-1].megabytes, "{:,.0f} MB")
    one, ten = usages
    bench.line("time for ten times the text", ten.seconds / one.seconds, "{:.1f}×", most=10)
    bench.line("memory for ten times the text", ten.megabytes / one.megabytes, "{:.1f}×", most=10)
