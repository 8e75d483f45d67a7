"""How good the models are, on makemore's list."""

import json
from statistics import fmean

import numpy as np
import pandas as pd

import lmexp
from benchmarks.harness import HEADLINE, Bench, process

SEEDS = ("seed=0,1,2", "wandb.mode=disabled")
INDEPENDENT = {2: 2.258, 3: 2.174, 5: 2.134, 8: 2.130}  # by block_size, at 20,000 steps
FINDER_CASES = [
    "optimizer=sgd",
    "optimizer=sgd emb_dim=2 n_hidden=50",
    "optimizer=sgd block_size=8 emb_dim=20 n_hidden=512",
    "optimizer=sgd n_layers=3 n_hidden=128",
    "optimizer=sgd n_layers=2 n_hidden=128 activation=relu batchnorm=true",
    "optimizer=adamw",
    "optimizer=adamw emb_dim=2 n_hidden=50",
    "optimizer=adamw block_size=8 emb_dim=20 n_hidden=512",
    "optimizer=adamw n_layers=3 n_hidden=128 activation=gelu",
]


def _runs(bench: Bench, *overrides: str) -> pd.DataFrame:
    bench.train("-m", bench.makemore, *overrides, store=bench.folder)
    return lmexp.load_runs(bench.folder, sweep="latest")


def reference(bench: Bench) -> None:
    """Validation NLL, the mean of three seeds, within 0.012 of an independent implementation's."""
    means = _runs(bench, *HEADLINE, *SEEDS).groupby("block_size").val_nll.mean()
    found = {f"block_size={size}": (means[size], nll) for size, nll in INDEPENDENT.items()}
    for name, nll in {"experiment=long": 2.104, "experiment=tiny": 2.245}.items():
        found[name] = _runs(bench, name, *SEEDS).val_nll.mean(), nll
    for name, (ours, theirs) in found.items():
        bench.line(name, ours, "{:.3f}", theirs - 0.012, theirs + 0.012)
    baselines = lmexp.load_audit(store=bench.folder)["baselines"]
    bench.line("bigram", baselines["bigram"], "{:.3f}")
    bench.line("n-gram", baselines["ngram"], "{:.3f}", most=1.99)


def finder(bench: Bench) -> None:
    """Validation NLL at lr=auto and at the range test's own rate, above the best on a factor-2
    grid; means of 3 seeds."""
    for case in ["optimizer=sgd block_size=8", *FINDER_CASES]:
        shape = [*case.split(), "evals=1"]
        plain = _runs(bench, *shape, "task=lr_find", "wandb.mode=disabled").suggested_lr[0]
        grid = (0.025 if "sgd" in case else 0.0005) * 2 ** np.arange(7)
        runs = _runs(bench, *shape, f"lr={','.join(map(str, [*grid, plain]))},auto", *SEEDS)
        nll = (
            runs.val_nll.where(runs.status == "finished", np.inf)
            .groupby(runs.lr, sort=False)
            .mean()
        )
        best = nll.loc[list(grid)].idxmin()
        assert grid[0] < best < grid[-1], f"the grid misses the best rate for {case}"
        name = (
            f"{case}: best {best:g}; the range test's {plain:g} gives {nll[plain] - nll[best]:+.3f}"
        )
        found = runs.suggested_lr.median()
        bench.line(f"{name}; auto, near {found:g}", nll["auto"] - nll[best], "{:+.3f}", most=0.01)


def record(bench: Bench) -> None:
    """The two presets, as means of three seeds. Test NLL is read once, after every choice."""

    def mean(ids: pd.Series, split: str, name: str) -> float:
        command = ["--split", split, "--mix-ngram", "--format", "json", "--store", bench.folder]
        return fmean(
            json.loads(process("-m", "lmexp", "eval", run, *command).output)[name] for run in ids
        )

    bench.train("steps=1")
    alone = bench.train(bench.makemore, "experiment=quick").seconds
    bench.line("quick: one run, whole process", alone, "{:.1f} s", most=20)
    for name, nll, mixed, seconds in [("quick", 1.99, np.inf, 20), ("best", 1.92, 1.90, 600)]:
        runs = _runs(bench, f"experiment={name}", *SEEDS)
        bench.line(f"{name}: the slowest run", runs.seconds.max(), "{:.0f} s", most=seconds)
        bench.line(f"{name}: validation NLL", runs.val_nll.mean(), "{:.3f}", most=nll)
        bench.line(f"{name}: its deviation over seeds", runs.val_nll.std(), "{:.3f}")
        bench.line(f"{name}: mixed", mean(runs.id, "val", "mixed_nll"), "{:.3f}", most=mixed)
        bench.line(f"{name}: test NLL", mean(runs.id, "test", "nll"), "{:.3f}")
        bench.line(f"{name}: test NLL, mixed", mean(runs.id, "test", "mixed_nll"), "{:.3f}")
