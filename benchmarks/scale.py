"""Time and memory against the size of the word list."""

import random

from benchmarks.harness import Bench, Usage
from lmexp.data.files import BUNDLED


def lists(bench: Bench) -> None:
    """A default run, baselines included. The long lists join halves of the bundled names."""
    names, rng = BUNDLED.read_text().split(), random.Random(0)

    def spliced(times: int) -> list[str]:
        pairs = zip(names * times, rng.choices(names, k=times * len(names)), strict=True)
        return [a[: len(a) // 2 + 1] + b[len(b) // 2 :] for a, b in pairs]

    def train(name: str, words: list[str], most: float = 2000) -> Usage:
        (path := bench.folder / "words.txt").write_text("\n".join(words))
        usage = bench.train(f"data.path={path}", "wandb.mode=disabled", memory=True)
        bench.line(f"{name}: time", usage.seconds, "{:.1f} s")
        bench.line(f"{name}: peak memory", usage.megabytes, "{:,.0f} MB", most=most)
        return usage

    bench.train("steps=1")
    plain = train("the bundled list", names)
    train("with a 5,000-character line", [*names, "abcde" * 1000], 1.05 * plain.megabytes)
    ten, hundred = (train(f"{n * len(names):,} words", spliced(n)) for n in (10, 100))
    bench.line("time for ten times the words", hundred.seconds / ten.seconds, "{:.1f}×", most=10)
