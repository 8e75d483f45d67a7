"""Run the benchmarks, print their figures as Markdown, and fail if a target is missed."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    challenges,
    families,
    forecasts,
    gpu,
    overhead,
    quality,
    scale,
    searches,
    stacks,
    steps,
    sweeps,
    texts,
)
from benchmarks.harness import Bench, standard_second

SECTIONS = {
    function.__name__: function
    for function in (
        *(steps.peers, steps.shapes, steps.diagnostics),
        *(sweeps.headline, sweeps.launchers, sweeps.cores),
        *(overhead.grid, overhead.reading, scale.lists),
        *(searches.settle, searches.calibration, searches.small_lists, searches.tune),
        *(challenges.simulated, challenges.idle_edits, challenges.pairs),
        *(challenges.timed_challenge, challenges.muon),
        *(stacks.stacks, stacks.long_stacks, stacks.family_stacks, stacks.never_slower),
        *(forecasts.forecasts, forecasts.scaling),
        *(texts.bengio, texts.long_text),
        *(families.threads, families.harness, families.soonest, families.records),
        *(quality.reference, quality.finder, quality.record, gpu.gpu),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}; default all")
    parser.add_argument(
        "--data",
        type=lambda text: Path(text).absolute(),
        help="makemore's names.txt; by default it is fetched",
    )
    parser.add_argument("--scaling", type=Path, help="a CSV of the runs of Gadre et al. 2024")
    options = parser.parse_args()
    if strangers := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(strangers)}; choose from {', '.join(SECTIONS)}")
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # for scripts run in another folder
    os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"A standard second takes {standard_second():.2f} s here.")
    missed = 0
    for name in options.sections or SECTIONS:
        print(f"\n## {name}\n\n{SECTIONS[name].__doc__}\n")
        print("| Figure | Measured | Target |\n|---|---|---|", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), options.data, options.scaling)
            SECTIONS[name](bench)
            missed += bench.missed
    sys.exit(f"\nTargets missed: {missed}" if missed else 0)


main()
