"""Whole sweeps as whole processes, with wandb offline and the compile cache warm."""

import os
from unittest.mock import patch

from benchmarks.harness import HEADLINE, Bench, in_turn, process


def headline(bench: Bench) -> None:
    """The headline command against a script that trains its four models; medians of 3 turns."""
    with patch.dict(os.environ, XDG_CACHE_HOME=str(bench.folder / "cache")):
        bench.line("the first time, compiling", bench.train(*HEADLINE).seconds, "{:.1f} s")
    bench.train(*HEADLINE, "steps=1")  # a shape's first use checks it against torch
    store = bench.new_store()
    peak = bench.train(*HEADLINE, store=store, memory=True).megabytes
    rivals = {
        "lmexp": lambda: bench.train(*HEADLINE).seconds,
        "lmexp, repeated": lambda: bench.train(*HEADLINE, store=store).seconds,
        "the eager script": lambda: process("-m", "benchmarks.eager").seconds,
    }
    seconds = in_turn(rivals, 3)
    for name, value in seconds.items():
        bench.line(name, value, "{:.1f} s")
    ours, again, script = seconds.values()
    bench.line("lmexp against the script", script / ours, "{:.1f}×", 4)
    bench.line("repeating, as a share of the first time", again / ours, "{:.0%}", most=1 / 3)
    bench.line("peak memory, all processes", peak, "{:,.0f} MB", most=1000)


def launchers(bench: Bench) -> None:
    """The headline sweep at 200,000 steps. lmexp's time is the mean of a turn before each peer."""
    app = ["-m", "benchmarks.eager_app", "-m", "+block_size=2,3,5,8", "+steps=200000"]
    app += [f"+folder={bench.folder}", f"hydra.sweep.dir={bench.folder}"]
    bench.train("steps=1")
    turns, seconds = [], {}
    for launcher in ("basic", "joblib"):
        turns.append(bench.train(*HEADLINE, "steps=200000").seconds)
        seconds[launcher] = process(*app, f"hydra/launcher={launcher}").seconds
    ours = sum(turns) / len(turns)
    bench.line("lmexp", ours, "{:.1f} s")
    for (launcher, value), least in zip(seconds.items(), (14, 7), strict=True):
        bench.line(f"the eager loop under Hydra's {launcher} launcher", value, "{:.1f} s")
        bench.line(f"lmexp against {launcher}", value / ours, "{:.1f}×", least)


def cores(bench: Bench) -> None:
    """The headline sweep at 200,000 steps and two seeds, wandb disabled; medians of 3 turns."""
    sweep = (*HEADLINE, "steps=200000", "seed=0,1", "wandb.mode=disabled")
    bench.train("steps=1")
    one, two = in_turn(
        {w: lambda w=w: bench.train(*sweep, f"workers={w}").seconds for w in "12"}, 3
    ).values()
    bench.line("workers=1", one, "{:.1f} s")
    bench.line("workers=2", two, "{:.1f} s")
    bench.line("the second core", one / two, "{:.2f}×", 1.8)
