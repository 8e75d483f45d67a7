"""Whole sweeps as whole processes, with wandb offline and the compile cache warm."""

from functools import partial
from statistics import fmean

from benchmarks.harness import HEADLINE, NO_WANDB, Bench, section

LEAST_SPEED_UPS = {"basic": 14, "joblib": 7}  # against each of Hydra's launchers


@section
def headline(bench: Bench) -> None:
    """The headline command against a script that trains its four models; medians of 3 turns."""
    empty_cache = {"XDG_CACHE_HOME": str(bench.folder / "cache")}
    first = bench.train(*HEADLINE, environment=empty_cache)
    bench.line("the first time, compiling", first.seconds, "{:.1f} s")

    bench.warm_up(*HEADLINE)
    full_store = bench.new_store()
    peak = bench.train(*HEADLINE, store=full_store, memory=True).megabytes
    script = ("benchmarks.rivals.eager", bench.bundled, bench.size(20_000, tiny=2))
    timers = {
        "lmexp": lambda: bench.train(*HEADLINE).seconds,
        "lmexp, repeated": lambda: bench.train(*HEADLINE, store=full_store).seconds,
        "the eager script": lambda: bench.python(*script).seconds,
    }
    seconds = bench.in_turn(timers, 3)
    for name, value in seconds.items():
        bench.line(name, value, "{:.1f} s")
    speed_up = seconds["the eager script"] / seconds["lmexp"]
    bench.line("lmexp against the script", speed_up, "{:.1f}×", least=4)
    share = seconds["lmexp, repeated"] / seconds["lmexp"]
    bench.line("repeating, as a share of the first time", share, "{:.0%}", most=1 / 3)
    bench.line("peak memory, all processes", peak, "{:,.0f} MB", most=1000)


@section
def launchers(bench: Bench) -> None:
    """The headline sweep at 200,000 steps. lmexp's time is the mean of a turn before each peer."""
    steps = bench.size(200_000, tiny=2)
    block_sizes = bench.size("2,3,5,8", tiny="2")
    app = ["benchmarks.rivals.eager_app", "-m", f"+block_size={block_sizes}", f"+steps={steps}"]
    app += [f"+names={bench.bundled}", f"+folder={bench.folder}", f"hydra.sweep.dir={bench.folder}"]
    choices = {
        "basic": ["hydra/launcher=basic"],
        "joblib": ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={bench.size(-1, tiny=1)}"],
    }
    bench.warm_up()
    lmexp_turns = []
    app_seconds = {}
    for launcher, overrides in choices.items():
        lmexp_turns.append(bench.train(*HEADLINE, f"steps={steps}").seconds)
        app_seconds[launcher] = bench.python(*app, *overrides).seconds

    lmexp_seconds = fmean(lmexp_turns)
    bench.line("lmexp", lmexp_seconds, "{:.1f} s")
    for launcher, seconds in app_seconds.items():
        bench.line(f"the eager loop under Hydra's {launcher} launcher", seconds, "{:.1f} s")
        least = LEAST_SPEED_UPS[launcher]
        bench.line(f"lmexp against {launcher}", seconds / lmexp_seconds, "{:.1f}×", least=least)


@section
def cores(bench: Bench) -> None:
    """The headline sweep at 200,000 steps and two seeds, wandb disabled; medians of 3 turns."""

    def time_sweep(workers: int) -> float:
        overrides = (*HEADLINE, "steps=200000", "seed=0,1", NO_WANDB)
        return bench.train(*overrides, f"workers={workers}").seconds

    bench.warm_up()
    seconds = bench.in_turn({"one": partial(time_sweep, 1), "two": partial(time_sweep, 2)}, 3)
    bench.line("workers=1", seconds["one"], "{:.1f} s")
    bench.line("workers=2", seconds["two"], "{:.1f} s")
    bench.line("the second core", seconds["one"] / seconds["two"], "{:.2f}×", least=1.8)
