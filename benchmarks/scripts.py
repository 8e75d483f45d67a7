"""A user's own script: what lmexp adds to each run, and how often its verdicts are wrong."""

import subprocess
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from benchmarks import edits
from benchmarks.edits import EPS, Edit
from benchmarks.harness import NO_WANDB, Bench, section
from benchmarks.timing import standard_second, timed

SCRIPT = ("sh", "train.sh")
FILES_A_FOLDER = 20
DATA_FILES = 10


def _write_repository(files: int, data_bytes: int) -> None:
    """The data is sparse, which makes no difference, since lmexp never reads it."""
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("data/\n")
    Path("train.sh").write_text('echo "val_loss: 2.00$1"\n')
    for number in range(files):
        module = Path(f"package/part{number // FILES_A_FOLDER}/module{number}.py")
        module.parent.mkdir(parents=True, exist_ok=True)
        module.write_text(f"def function{number}(x):\n    return x + {number}\n\n\n" * 100)
    Path("data").mkdir()
    for number in range(DATA_FILES):
        with Path(f"data/shard{number}.bin").open("wb") as shard:
            shard.truncate(data_bytes // DATA_FILES)


@section
def script_overhead(bench: Bench) -> None:
    """A script that only prints, in a repository of 2,000 files of 5 kB beside 10 GB of data."""
    runs = bench.size(20, tiny=2)

    def sweep(seeds: int) -> float:
        overrides = (f"seed=range({seeds})", "metric=val_loss", NO_WANDB)
        store = f"store={bench.new_store()}"
        return bench.python("lmexp.train", "-m", *overrides, store, "--", *SCRIPT, "{seed}").seconds

    def alone() -> float:
        return timed(subprocess.check_output, [*SCRIPT, "0"])

    project = bench.folder / "project"
    project.mkdir()
    with chdir(project):
        _write_repository(bench.size(2000, tiny=3), bench.size(10 * 10**9, tiny=10**8))
        timers = {"one": lambda: sweep(1), "many": lambda: sweep(runs), "alone": alone}
        seconds = bench.in_turn(timers, 3)
    standard = {name: value / standard_second() for name, value in seconds.items()}

    in_all = standard["many"] / runs - standard["alone"]
    name = f"overhead a run in a sweep of {runs}, its start and its empty store included"
    bench.line(name, in_all, "{:.2f} standard s", most=0.3)
    each_further = (standard["many"] - standard["one"]) / (runs - 1) - standard["alone"]
    bench.line("overhead of each further run", each_further, "{:.2f} standard s", most=0.3)
    bench.line("a command of one run", standard["one"], "{:.2f} standard s")


@section
def script_rounding(bench: Bench) -> None:
    """Simulated edits of a script, at a seed noise of 0.5 ε. ε is 0.01."""
    trials = bench.size(200, tiny=1)
    series = bench.size(20, tiny=1)
    length = bench.size(100, tiny=2)
    for decimals in (4, 2, 1):
        noise = replace(edits.SEEDS_ONLY, decimals=decimals)
        name = f"printed to {10**-decimals:g}"
        share = edits.idle_series_with_a_crown(noise, series, length if decimals > 1 else 2)
        bench.line(f"{name}: idle series with any crown, of {series}", share, "{:.0%}", most=0.05)
        share = edits.share_crowned(Edit(gain=2 * EPS), noise, trials)
        bounds = {"least": 0.8} if decimals == 4 else {}
        bench.line(f"{name}: gains of 2 ε crowned", share, "{:.0%}", **bounds)
