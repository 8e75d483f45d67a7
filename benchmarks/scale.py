"""Time and memory against the size of the word list."""

import random

from benchmarks.harness import NO_WANDB, Bench, section
from benchmarks.processes import Usage


def _spliced(names: list[str], times: int, rng: random.Random) -> list[str]:
    """Make a list that many times as long, by joining the start of a name to the end of another."""
    starts = [name[: len(name) // 2 + 1] for name in names] * times
    ends = [name[len(name) // 2 :] for name in rng.choices(names, k=len(starts))]
    return [start + end for start, end in zip(starts, ends, strict=True)]


def _train_on(bench: Bench, name: str, words: list[str], most_megabytes: float = 2000) -> Usage:
    path = bench.folder / "words.txt"
    path.write_text("\n".join(words))
    usage = bench.train(f"data.path={path}", NO_WANDB, memory=True)
    bench.line(f"{name}: time", usage.seconds, "{:.1f} s")
    bench.line(f"{name}: peak memory", usage.megabytes, "{:,.0f} MB", most=most_megabytes)
    return usage


@section
def lists(bench: Bench) -> None:
    """A default run, baselines included. The long lists join halves of the bundled names."""
    names = bench.bundled.read_text().split()
    bench.warm_up()
    plain = _train_on(bench, "the bundled list", names)
    long_line = "abcde" * 1000
    _train_on(bench, "with a 5,000-character line", [*names, long_line], 1.05 * plain.megabytes)

    rng = random.Random(0)
    seconds = []
    for times in bench.size((10, 100), tiny=(1, 2)):
        words = _spliced(names, times, rng)
        seconds.append(_train_on(bench, f"{len(words):,} words", words).seconds)
    bench.line("time for ten times the words", seconds[1] / seconds[0], "{:.1f}×", most=10)
