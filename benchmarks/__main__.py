"""Run the benchmarks, print their figures as Markdown, and fail if a target is missed."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import TUNE_SEEDS, Bench, NotMeasured, Section, all_sections
from benchmarks.timing import standard_second


def absolute_path(text: str) -> Path:
    return Path(text).absolute()


def parse_options(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of {', '.join(names)}; default all")
    parser.add_argument(
        "--data", type=absolute_path, help="makemore's names.txt; by default it is fetched"
    )
    parser.add_argument("--scaling", type=Path, help="a CSV of the runs of Gadre et al. 2024")
    parser.add_argument(
        "--tune-seeds",
        type=int,
        default=TUNE_SEEDS,
        metavar="N",
        help="searches in the tune section, of 360 standard seconds each; default %(default)s",
    )
    options = parser.parse_args()
    unknown = [name for name in options.sections if name not in names]
    if unknown:
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(names)}")
    if options.tune_seeds < 1:
        parser.error("--tune-seeds must be at least 1")
    return options


def measure(section: Section, options: argparse.Namespace) -> int:
    """Print the section's table, and return the number of targets that it missed."""
    print(f"\n## {section.__name__}\n\n{section.__doc__}\n")
    print("| Figure | Measured | Target |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.data, options.scaling, options.tune_seeds)
        try:
            section(bench)
        except NotMeasured as reason:
            bench.remark(f"not measured: {reason}")
    return sum(figure.missed for figure in bench.figures)


def main() -> None:
    sections = all_sections()
    options = parse_options(list(sections))
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # for scripts run in another folder
    os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"A standard second takes {standard_second():.2f} s here.")
    missed = 0
    for name in options.sections or sections:
        missed += measure(sections[name], options)
    if missed:
        sys.exit(f"\nTargets missed: {missed}")


if __name__ == "__main__":
    main()
