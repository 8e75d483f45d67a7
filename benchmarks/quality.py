"""How good the models are, on makemore's list."""

import json
import math
from statistics import fmean
from typing import NamedTuple

import pandas as pd

import lmexp
from benchmarks.harness import HEADLINE, NO_WANDB, Bench, section, swept

# Validation NLL from an independent implementation
INDEPENDENT_BY_BLOCK_SIZE = {2: 2.258, 3: 2.174, 5: 2.134, 8: 2.130}  # at 20,000 steps
INDEPENDENT_BY_PRESET = {"experiment=long": 2.104, "experiment=tiny": 2.245}
TOLERANCE = 0.012

FINDER_CASES = [
    ("sgd", "block_size=8"),
    ("sgd", ""),
    ("sgd", "emb_dim=2 n_hidden=50"),
    ("sgd", "block_size=8 emb_dim=20 n_hidden=512"),
    ("sgd", "n_layers=3 n_hidden=128"),
    ("sgd", "n_layers=2 n_hidden=128 activation=relu batchnorm=true"),
    ("adamw", ""),
    ("adamw", "emb_dim=2 n_hidden=50"),
    ("adamw", "block_size=8 emb_dim=20 n_hidden=512"),
    ("adamw", "n_layers=3 n_hidden=128 activation=gelu"),
]
LOWEST_RATE = {"sgd": 0.025, "adamw": 0.0005}


class Preset(NamedTuple):
    """A preset, and the most that each of its figures may be."""

    name: str
    seconds: float
    val_nll: float
    mixed_nll: float = math.inf


PRESETS = [
    Preset("quick", seconds=20, val_nll=1.99),
    Preset("best", seconds=600, val_nll=1.92, mixed_nll=1.90),
]


def mean_nll_by_rate(runs: pd.DataFrame) -> pd.Series:
    """Average over the seeds. A rate at which any seed did not finish scores infinity."""
    nll = runs.val_nll.where(runs.status == "finished", math.inf)
    return nll.groupby(runs.lr, sort=False).mean()


def _sweep(bench: Bench, *overrides: str) -> pd.DataFrame:
    bench.train("-m", bench.makemore, *overrides, NO_WANDB, store=bench.folder)
    return lmexp.load_runs(bench.folder, sweep="latest")


def _on_three_seeds(bench: Bench, *overrides: str) -> pd.DataFrame:
    return _sweep(bench, *overrides, swept("seed", range(bench.size(3, tiny=2))))


@section
def reference(bench: Bench) -> None:
    """Validation NLL, the mean of three seeds, within 0.012 of an independent implementation's."""

    def compare(name: str, nll: float, independent: float) -> None:
        bench.line(name, nll, "{:.3f}", independent - TOLERANCE, independent + TOLERANCE)

    means = _on_three_seeds(bench, *HEADLINE).groupby("block_size").val_nll.mean()
    for size, independent in INDEPENDENT_BY_BLOCK_SIZE.items():
        compare(f"block_size={size}", means[size], independent)
    for preset, independent in INDEPENDENT_BY_PRESET.items():
        compare(preset, _on_three_seeds(bench, preset).val_nll.mean(), independent)
    baselines = lmexp.load_audit(store=bench.folder)["baselines"]
    bench.line("bigram", baselines["bigram"], "{:.3f}")
    bench.line("n-gram", baselines["ngram"], "{:.3f}", most=1.99)


@section
def finder(bench: Bench) -> None:
    """Validation NLL at lr=auto and at the range test's own rate, above the best on a factor-2
    grid; means of 3 seeds."""
    for optimizer, shape in bench.size(FINDER_CASES, tiny=FINDER_CASES[:1]):
        case = f"optimizer={optimizer} {shape}".strip()
        overrides = [*case.split(), "evals=1"]
        range_test = _sweep(bench, *overrides, "task=lr_find").suggested_lr[0]
        grid = [LOWEST_RATE[optimizer] * 2**power for power in range(bench.size(7, tiny=2))]
        runs = _on_three_seeds(bench, *overrides, swept("lr", [*grid, range_test, "auto"]))

        nll = mean_nll_by_rate(runs)
        best = nll.loc[grid].idxmin()
        bench.require(grid[0] < best < grid[-1], f"The grid misses the best rate of {case}.")
        behind = nll - nll[best]
        name = (
            f"{case}: best {best:g}; the range test's {range_test:g} gives "
            f"{behind[range_test]:+.3f}; auto, near {runs.suggested_lr.median():g}"
        )
        bench.line(name, behind["auto"], "{:+.3f}", most=0.01)


def _mean_scores(bench: Bench, run_ids: pd.Series, split: str) -> dict[str, float]:
    """Return the mean of the NLLs that `lmexp eval` gives, alone and mixed with the n-gram."""
    options = ("--split", split, "--mix-ngram", "--format", "json", "--store", bench.folder)
    outputs = [bench.python("lmexp", "eval", run_id, *options).output for run_id in run_ids]
    scores = [json.loads(output) for output in outputs]
    return {key: fmean(score[key] for score in scores) for key in ("nll", "mixed_nll")}


@section
def record(bench: Bench) -> None:
    """The two presets, as means of three seeds. Test NLL is read once, after every choice."""
    bench.warm_up()
    whole = bench.train(bench.makemore, "experiment=quick").seconds
    bench.line("quick: one run, whole process", whole, "{:.1f} s", most=20)
    for preset in PRESETS:
        name = preset.name
        runs = _on_three_seeds(bench, f"experiment={name}")
        bench.line(f"{name}: the slowest run", runs.seconds.max(), "{:.0f} s", most=preset.seconds)
        bench.line(f"{name}: validation NLL", runs.val_nll.mean(), "{:.3f}", most=preset.val_nll)
        bench.line(f"{name}: its deviation over seeds", runs.val_nll.std(), "{:.3f}")
        val = _mean_scores(bench, runs.id, "val")
        bench.line(f"{name}: mixed", val["mixed_nll"], "{:.3f}", most=preset.mixed_nll)
        test = _mean_scores(bench, runs.id, "test")
        bench.line(f"{name}: test NLL", test["nll"], "{:.3f}")
        bench.line(f"{name}: test NLL, mixed", test["mixed_nll"], "{:.3f}")
