"""lmexp forecast against what training then gives."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import lmexp
from benchmarks.challenges import project, quietly
from benchmarks.harness import Bench

SGD = "lr=0.05,0.1,0.2,0.4,0.8"
ADAMW = "optimizer=adamw schedule=linear lr=0.001,0.003,0.009,0.027"
TEXT = "data=shakespeare"
FEW = "early_stop=true steps=8000 batch_size=64"
# The settings, the key, and the largest of its five sizes, which are a factor of two apart. The
# method was chosen on the curves in even places, and the targets are for the others.
CURVES = [
    (f"{SGD} data=makemore block_size=8", "steps", 16_000),
    (f"{SGD} block_size=5", "steps", 16_000),
    (f"{ADAMW} block_size=6 activation=gelu", "steps", 8000),
    (f"{ADAMW} block_size=4 emb_dim=24 activation=relu dropout=0.1", "steps", 8000),
    (f"{SGD} n_hidden=50 emb_dim=4", "steps", 4000),
    (f"{SGD} data=makemore n_hidden=100 n_layers=2", "steps", 4000),
    (f"{SGD} {TEXT} block_size=6", "steps", 16_000),
    (f"{ADAMW} {TEXT} block_size=8 emb_dim=16 activation=gelu", "steps", 8000),
    (f"{ADAMW} data.fraction=0.2 block_size=5 dropout=0.2", "steps", 2400),
    (f"{ADAMW} data.fraction=0.3 data=makemore", "steps", 2400),
    (f"{ADAMW} model=lstm n_hidden=64 batch_size=64", "steps", 800),
    (f"{ADAMW} model=gru n_hidden=48 batch_size=64", "steps", 480),
    (f"{ADAMW} model=wavenet n_hidden=48 emb_dim=12 block_size=4", "steps", 1600),
    (f"{ADAMW} model=transformer emb_dim=32 n_hidden=48 n_layers=1", "steps", 800),
    (f"{ADAMW} model=residual {TEXT} block_size=5", "steps", 1600),
    (f"{ADAMW} model=lstm {TEXT} n_hidden=64 batch_size=128", "steps", 480),
    (f"{SGD} steps=20000", "n_hidden", 64),
    (f"{SGD} steps=20000 data=makemore block_size=5 activation=relu", "n_hidden", 64),
    (f"{ADAMW} steps=10000 {TEXT} block_size=6 activation=gelu", "n_hidden", 64),
    (f"{ADAMW} steps=10000 {TEXT} block_size=4 emb_dim=16 batch_size=64", "n_hidden", 48),
    (f"{ADAMW} steps=1000 model=lstm batch_size=64", "n_hidden", 16),
    (f"{ADAMW} steps=2000 model=wavenet block_size=4 emb_dim=12", "n_hidden", 32),
    (f"{ADAMW} steps=10000 block_size=5 activation=gelu", "n_hidden", 32),
    (f"{ADAMW} steps=10000 data=makemore n_layers=2", "n_hidden", 32),
    (f"{ADAMW} {FEW} block_size=5 activation=gelu", "data.fraction", 0.1),
    (f"{ADAMW} {FEW} data=makemore block_size=4 dropout=0.1", "data.fraction", 0.1),
    (f"{ADAMW} {FEW} {TEXT} block_size=6 activation=gelu", "data.fraction", 0.1),
    (f"{ADAMW} {FEW} {TEXT} block_size=4 n_hidden=300", "data.fraction", 0.1),
]


def trained(bench: Bench, store: Path) -> Iterator[tuple[str, dict[str, float], float]]:
    """For 4 and 10 times each curve's largest size: the sweep below it, the size and the truth."""
    for settings, key, largest in CURVES:
        words = *settings.split(), *bench.copy_for(settings), "evals=1", "wandb.mode=disabled"
        sizes = [
            type(largest)(largest * times) for times in (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 4, 10)
        ]
        known, later = (
            quietly(lmexp.run_sweep, *words, store=store, **{key: some})
            for some in (sizes[:5], sizes[5:])
        )
        runs = lmexp.load_runs(store, sweep=later).query("status == 'finished'")
        for size, truth in runs.groupby(key).val_nll.min().items():
            yield known, {key: size}, truth


def _errors(cases: list) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of those answered: each one's error and half-width as a share, and whether it is covered."""
    rows = [(f.value, f.low, f.high, truth) for f, truth in cases if f.value is not None]
    value, low, high, truth = np.array(rows).T
    return abs(value / truth - 1), (high - low) / 2 / truth, (low <= truth) & (truth <= high)


def forecasts(bench: Bench) -> None:
    """28 curves of five sizes, each at its best rate on one seed, at 4 and 10 times the largest."""
    with project(bench):
        every = [
            (lmexp.forecast(at, sweep), truth) for sweep, at, truth in trained(bench, Path("runs"))
        ]
    for name, half in (("the half that chose the method", 0), ("the other half", 1)):
        cases = [case for place, case in enumerate(every) if place // 2 % 2 == half]
        errors, widths, covered = _errors(cases)
        bench.line(f"{name}: answered", len(errors) / len(cases), "{:.0%}", 0.75)
        bench.line("covered", covered.mean(), "{:.0%}", 0.85)
        bench.line("median error", np.median(errors), "{:.1%}", most=0.01)
        bench.line("median half-width", np.median(widths), "{:.1%}", most=0.03)


def scaling(bench: Bench) -> None:
    """Gadre et al.'s runs of 1.4 and 6.9 billion parameters, from those of at most 412 million."""
    if not bench.scaling:
        return print("| not measured: give their table with --scaling | | |")
    table, cases = pd.read_csv(bench.scaling), []
    for run in table[table.parameters > 5e8].itertuples():
        small = table[(table.parameters < 5e8) & (table.training_set == run.training_set)]
        at = {"parameters": run.parameters, "tokens": run.tokens}
        cases.append((lmexp.forecast(at, table=small, metric="c4_val_loss"), run.c4_val_loss))
    errors, widths, covered = _errors(cases)
    bench.line(f"covered, of {len(cases)}", covered.sum(), "{}", 5)
    bench.line("median error", np.median(errors), "{:.1%}", most=0.02)
    bench.line("worst error", errors.max(), "{:.1%}", most=0.05)
    bench.line("median half-width", np.median(widths), "{:.1%}", most=0.06)
