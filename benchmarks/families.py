"""The other families and the large presets: their scores, and what the harness and a core add."""

import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import lmexp
from benchmarks.harness import NO_WANDB, Bench, section
from benchmarks.timing import one_core, standard_second, timed
from lmexp.data.splits import load
from lmexp.training.setup import Setup

ADAMW = "optimizer=adamw schedule=linear evals=1"
WAVENET = "model=wavenet batch_size=256 lr=0.006 weight_decay=0.1 steps=6000"
TRANSFORMER = (
    "model=transformer n_layers=4 emb_dim=96 n_hidden=192 dropout=0.22 emb_dropout=0.2 "
    "batch_size=512 lr=0.004 weight_decay=0.2 steps=15000"
)


class Record(NamedTuple):
    """A model, and the most that each of its figures may be."""

    settings: str
    val_nll: float = math.inf
    standard_seconds: float = math.inf
    ensemble_nll: float | None = None  # of all its seeds and the n-gram
    test_perplexity: float | None = None
    seeds: int = 3


RECORDS = [
    Record(f"data=makemore {ADAMW} {WAVENET}", val_nll=1.993),
    Record(f"data=makemore {ADAMW} {TRANSFORMER}", val_nll=1.92),
    Record(
        "data=makemore experiment=record", val_nll=1.885, standard_seconds=600, ensemble_nll=1.87
    ),
    Record("experiment=shakespeare_quick", val_nll=1.58, standard_seconds=60),
    Record("experiment=shakespeare", val_nll=1.47, standard_seconds=1200),
    Record("experiment=brown", standard_seconds=1800, test_perplexity=250, seeds=1),
]


@section
def records(bench: Bench) -> None:
    """Each run is a whole process on one core, timed by its CPU seconds, so that several can run
    at once. This takes an hour on two cores; test splits are read once."""
    stores = {record: bench.new_store() for record in RECORDS}
    cpu_seconds = {record: [] for record in RECORDS}

    def train(record: Record, seed: int) -> None:
        overrides = [*record.settings.split(), *bench.copy_for(record.settings), NO_WANDB]
        usage = bench.train(*overrides, "workers=1", f"seed={seed}", store=stores[record])
        cpu_seconds[record].append(usage.cpu_seconds)

    tasks = []
    for record in RECORDS:
        for seed in range(bench.size(record.seeds, tiny=1)):
            tasks.append(partial(train, record, seed))
    bench.side_by_side(tasks)
    for record in RECORDS:
        _report_record(bench, record, stores[record], max(cpu_seconds[record]))


def _report_record(bench: Bench, record: Record, store: Path, cpu_seconds: float) -> None:
    runs = lmexp.load_runs(store)
    models = [lmexp.load_model(run_id, store) for run_id in runs.id]
    val_nll = runs.val_nll.mean()
    bench.line(f"{record.settings}: validation NLL", val_nll, "{:.3f}", most=record.val_nll)
    seconds = cpu_seconds / standard_second()
    bench.line("standard seconds", seconds, "{:.0f}", most=record.standard_seconds)
    if record.ensemble_nll:
        together = lmexp.evaluate(*models, mix_ngram=True)["mixed_nll"]
        bench.line("as an ensemble with the n-gram", together, "{:.3f}", most=record.ensemble_nll)
        bench.line("test NLL", fmean(model.nll("test") for model in models), "{:.3f}")
    if record.test_perplexity:
        perplexity = math.exp(models[0].nll("test"))
        bench.line("test perplexity", perplexity, "{:.1f}", most=record.test_perplexity)


@section
def threads(bench: Bench) -> None:
    """Shortened runs on two cores against one, by their own clocks, beside the same for large
    matrix products; medians of 3 turns."""
    size = bench.size(1536, tiny=32)
    matrix = np.full((size, size), 1 / size, np.float32)  # whose powers do not overflow

    def time_products(cores: int) -> float:
        with threadpool_limits(cores):
            return timed(np.linalg.multi_dot, [matrix] * 20)

    def time_run(settings: str, cores: int) -> float:
        store = bench.new_store()
        overrides = (bench.makemore, *settings.split(), "evals=1", NO_WANDB)
        bench.train(*overrides, f"workers={cores}", store=store)
        return lmexp.load_runs(store).seconds[0]

    cases = {
        "large matrix products": time_products,
        "experiment=best": partial(time_run, "experiment=best steps=2000"),
        "experiment=record": partial(time_run, "experiment=record steps=300"),
    }
    bench.warm_up("experiment=best")
    timers = {f"{name} {n}": partial(cases[name], n) for name in cases for n in (1, 2)}
    seconds = bench.in_turn(timers, 3)
    products, best, record = (seconds[f"{name} 1"] / seconds[f"{name} 2"] for name in cases)
    bench.line("large matrix products", products, "{:.2f}×")
    bench.line("experiment=best", best, "{:.2f}×", least=1 + 0.7 * (products - 1))
    bench.line("experiment=record", record, "{:.2f}×", least=1.4)


@section
def harness(bench: Bench) -> None:
    """lmexp's steps against a bare loop over the same module, which has its batches ready and
    torch's own AdamW; one core, medians of 7 turns."""
    for model, batch in [("lstm", 32), ("lstm", 512), ("transformer", 256), ("wavenet", 256)]:
        added = _time_added(bench, f"model={model}", f"batch_size={batch}")
        bench.line(f"{model}, batch_size={batch}", added, "{:+.0%}", most=0.1)


def _time_added(bench: Bench, *overrides: str) -> float:
    """Return the time that lmexp adds to the bare loop, as a share of the loop's own."""
    import torch

    steps = bench.size(40, tiny=2)
    spec = bench.spec(*overrides, "optimizer=adamw")
    setup = Setup("reference", spec, load(spec.data))
    engine = setup.start()

    twin = setup.start()  # the bare loop takes its module and its batches
    module = twin.module.train()
    optimizer = torch.optim.AdamW(module.parameters())
    batches = [(inputs, targets) for (inputs,), targets, *_ in twin.batches(0, steps)]

    def bare_loop() -> None:
        for inputs, targets in batches:
            optimizer.zero_grad()
            logits = module(inputs).flatten(0, -2)
            torch.nn.functional.cross_entropy(logits, targets.flatten()).backward()
            optimizer.step()

    timers = {
        "lmexp": partial(timed, engine.advance, 0, np.full(steps, 1e-3)),
        "bare": partial(timed, bare_loop),
    }
    with one_core():
        seconds = bench.in_turn(timers, 7)
    return seconds["lmexp"] / seconds["bare"] - 1
