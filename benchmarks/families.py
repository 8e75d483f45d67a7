"""The other families and the large presets: their scores, and what the harness and a core add."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import numpy as np

import lmexp
from benchmarks.harness import Bench, in_turn, process, standard_second, timed
from benchmarks.steps import one_core
from lmexp.data import files
from lmexp.data.splits import load
from lmexp.launch.app import compose_spec
from lmexp.training.dispatch import Setup

OFF = "wandb.mode=disabled"
ADAMW = "optimizer=adamw schedule=linear evals=1"
SOONEST = "model=lstm emb_dim=48 n_hidden=160 batch_size=512 lr=0.025 weight_decay=0.1 steps=1550"
WAVENET = "model=wavenet batch_size=256 lr=0.006 weight_decay=0.1 steps=6000"
TRANSFORMER = (
    "model=transformer n_layers=4 emb_dim=96 n_hidden=192 dropout=0.22 emb_dropout=0.2 "
    "batch_size=512 lr=0.004 weight_decay=0.2 steps=15000"
)
# The settings, the seeds, and the targets for validation NLL and standard seconds.
RECORDS = [
    (f"data=makemore {ADAMW} {WAVENET}", 3, 1.993, math.inf),
    (f"data=makemore {ADAMW} {TRANSFORMER}", 3, 1.92, math.inf),
    ("data=makemore experiment=record", 3, 1.885, 600),
    ("experiment=shakespeare_quick", 3, 1.58, 60),
    ("experiment=shakespeare", 3, 1.47, 1200),
    ("experiment=brown", 1, math.inf, 1800),
]


def records(bench: Bench) -> None:
    """Each run is a whole process on one core, timed by its CPU seconds, so that several can run
    at once. This takes an hour on two cores; test splits are read once."""
    stores = {settings: bench.new_store() for settings, *_ in RECORDS}

    def train(settings: str, seed: int) -> float:
        words = [*settings.split(), *bench.copy_for(settings), OFF, "workers=1", f"seed={seed}"]
        command = [sys.executable, "-m", "lmexp.train", *words, f"store={stores[settings]}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
            usage = os.wait4(child.pid, 0)[2]
        return usage.ru_utime + usage.ru_stime

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        timings = [[pool.submit(train, s, seed) for seed in range(n)] for s, n, *_ in RECORDS]
    for (settings, _, nll, seconds), own in zip(RECORDS, timings, strict=True):
        store, times = stores[settings], [timing.result() for timing in own]
        runs = lmexp.load_runs(store)
        models = [lmexp.load_model(run, store) for run in runs.id]
        bench.line(f"{settings}: validation NLL", runs.val_nll.mean(), "{:.3f}", most=nll)
        bench.line("standard seconds", max(times) / standard_second(), "{:.0f}", most=seconds)
        if "record" in settings:
            together = lmexp.evaluate(*models, mix_ngram=True)["mixed_nll"]
            bench.line("as an ensemble with the n-gram", together, "{:.3f}", most=1.87)
            bench.line("test NLL", fmean(model.nll("test") for model in models), "{:.3f}")
        if "brown" in settings:
            bench.line("test perplexity", math.exp(models[0].nll("test")), "{:.1f}", most=250)


def threads(bench: Bench) -> None:
    """A shortened run on two cores against one, by its own clock; medians of 3 turns."""

    def seconds(*words: str) -> float:
        store = bench.new_store()
        bench.train(bench.makemore, *words, "evals=1", OFF, store=store)
        return lmexp.load_runs(store).seconds[0]

    run = "experiment=record", "steps=300"
    one, two = in_turn({w: lambda w=w: seconds(*run, f"workers={w}") for w in "12"}, 3).values()
    bench.line("experiment=record", one / two, "{:.2f}×", 1.4)


def harness(bench: Bench) -> None:
    """lmexp's steps against a bare loop over the same module, which has its batches ready and
    torch's own AdamW; one core, medians of 7 turns."""
    import torch

    for model, batch in [("lstm", 32), ("lstm", 512), ("transformer", 256), ("wavenet", 256)]:
        spec = compose_spec([f"model={model}", "optimizer=adamw", f"batch_size={batch}"])
        ours, other = (Setup("reference", spec, load(spec.data)).start() for _ in range(2))
        module, optimizer = other.module.train(), torch.optim.AdamW(other.module.parameters())
        batches = [(inputs, targets) for (inputs,), targets, *_ in other.batches(0, 40)]

        def bare(module=module, optimizer=optimizer, batches=batches) -> None:
            for inputs, targets in batches:
                optimizer.zero_grad()
                logits = module(inputs).flatten(0, -2)
                torch.nn.functional.cross_entropy(logits, targets.flatten()).backward()
                optimizer.step()

        rivals = {"ours": lambda ours=ours: ours.advance(0, np.full(40, 1e-3)), "bare": bare}
        with one_core():
            seconds = in_turn({name: lambda f=f: timed(f) for name, f in rivals.items()}, 7)
        added = seconds["ours"] / seconds["bare"] - 1
        bench.line(f"{model}, batch_size={batch}", added, "{:+.0%}", most=0.1)


def soonest(bench: Bench) -> None:
    """Time to a validation NLL of 1.95 on makemore's list, one core each: lmexp as a whole process,
    and the training steps alone of a plain script, which is stopped at 12 times as long."""
    words = f"{ADAMW} {SOONEST} workers=1 {OFF}".split()
    ours = bench.train(bench.makemore, *words, store=bench.folder)
    bench.line("lmexp's NLL", lmexp.load_runs(bench.folder).val_nll[0], "{:.3f}", most=1.95)
    bench.line("lmexp", ours.seconds, "{:.0f} s")
    path = files.locate(compose_spec([bench.makemore]).data)
    script = process("-m", "benchmarks.plain_transformer", path, 1.95, 12 * ours.seconds)
    nll, seconds = map(float, script.output.split()[-2:])
    bench.line("the script's NLL at its end", nll, "{:.3f}")
    bench.line("the script", seconds, "{:.0f} s")
    bench.line("lmexp is sooner by at least", seconds / ours.seconds, "{:.1f}×", 10)
