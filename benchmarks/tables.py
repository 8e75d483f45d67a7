"""Time and memory of answers from other projects' runs: large tables, and a folder of wandb's."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, section
from benchmarks.timing import standard_second


def _shapes(rows: int) -> dict[str, dict[str, object]]:
    """Return the columns of settings and seeds for each shape of table. The keys are a and lr."""
    rng = np.random.default_rng(0)
    number = np.arange(rows)
    rates = 0.001 * 2.0 ** (number // 5 % 4)
    other_scores = {f"loss_{place}": rng.random(rows).round(6) for place in range(45)}
    return {
        "no repeats": {"a": 1 + number, "lr": rng.random(rows)},
        "names, with no repeats": {"a": [f"v{n}" for n in number], "lr": 0.1},
        "only rates": {"a": 1, "lr": np.geomspace(1e-5, 1, rows)},
        "two runs each, every seed different": {"a": 1 + number // 2, "lr": 0.1, "seed": number},
        "four rates and five seeds": {"a": 1 + number // 20, "lr": rates, "seed": number % 5},
        "two choices at four rates": {"a": number // 20 % 2, "lr": rates, "seed": number},
        "three seeds, with one run in six crashed": {
            "a": 1 + number // 3,
            "lr": 0.1,
            "seed": number % 3,
            "state": np.where(number % 6 == 0, "crashed", "finished"),
        },
        "48 columns": {"a": 1 + number // 100, "lr": 0.1, **other_scores},
    }


@section
def tables(bench: Bench) -> None:
    """`lmexp recommend` on the largest tables that it takes."""
    rows = bench.size(100_000, tiny=40)
    path = bench.folder / "runs.csv"
    losses = np.random.default_rng(1).normal(2, 0.02, rows).round(6)
    for name, columns in _shapes(rows).items():
        pd.DataFrame({**columns, "loss": losses}).to_csv(path, index=False)
        asked = ["--table", path, "--metric=loss", "--keys=a,lr"]
        usage = bench.python("lmexp", "recommend", *asked, memory=True)
        seconds = usage.seconds / standard_second()
        bench.line(f"{rows:,} rows, {name}: time", seconds, "{:.1f} standard s", most=20)
        bench.line(f"{rows:,} rows, {name}: peak memory", usage.megabytes, "{:,.0f} MB", most=1000)


def _log_runs(folder: Path, count: int) -> None:
    """Have wandb's client log runs of two widths, offline."""
    import wandb

    rng = np.random.default_rng(0)
    quiet = wandb.Settings(silent=True, console="off", x_disable_stats=True, x_disable_meta=True)
    for number in range(count):
        config = {"model": {"width": 64 << number % 2}, "seed": number // 2}
        with wandb.init(dir=folder, config=config, mode="offline", settings=quiet) as run:
            for step in range(1, 21):
                run.log({"loss": 2 + 1 / step + rng.normal(0, 0.01)})


@section
def wandb_folder(bench: Bench) -> None:
    """`lmexp recommend` on a folder of wandb's runs, the first time and again."""
    count = bench.size(200, tiny=2)
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    _log_runs(bench.folder, count)
    asked = ["recommend", "--table", bench.folder / "wandb", "--metric=loss"]
    first = bench.python("lmexp", *asked)
    again = bench.python("lmexp", *asked)
    bench.require(first.output.endswith(again.output), "The second answer is not the first.")
    unit = standard_second()
    bench.line(f"{count} runs, first answer", first.seconds / unit, "{:.1f} standard s")
    bench.line(f"{count} runs, answered again", again.seconds / unit, "{:.1f} standard s", most=2)
