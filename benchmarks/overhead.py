"""What lmexp costs beside training."""

import os
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import NO_WANDB, Bench, section
from benchmarks.processes import Usage
from lmexp.store.folder import Store


def _one_step_grid(bench: Bench, jobs: int, memory: bool = False) -> Usage:
    ten_shapes = ("block_size=1,2,3,4,5", "n_hidden=100,200")
    seeds = f"seed=range({jobs // 10})"
    return bench.train("-m", "steps=1", NO_WANDB, *ten_shapes, seeds, memory=memory)


@section
def grid(bench: Bench) -> None:
    """Grids of one-step runs on the bundled list, each evaluated exactly and stored."""
    bench.warm_up()
    jobs = bench.size(1000, tiny=10)
    milliseconds = 1000 * _one_step_grid(bench, jobs).seconds / jobs
    bench.line(f"lmexp, a job of {jobs:,}", milliseconds, "{:.1f} ms", most=25)

    jobs = bench.size(100, tiny=1)
    idle = ("+steps=0", f"+seed=range({jobs})", f"hydra.sweep.dir={bench.folder}")
    milliseconds = 1000 * bench.python("benchmarks.rivals.eager_app", "-m", *idle).seconds / jobs
    bench.line("stock Hydra, a job that does nothing and has no config", milliseconds, "{:.1f} ms")

    few, many = bench.size((200, 2000), tiny=(10, 10))
    with_few = _one_step_grid(bench, few, memory=True).megabytes
    with_many = _one_step_grid(bench, many, memory=True).megabytes
    bench.line(f"peak memory at {few:,} jobs", with_few, "{:.0f} MB")
    bench.line(f"peak memory at {many:,} jobs", with_many, "{:.0f} MB", most=1.25 * with_few)


def _store_of_copies(bench: Bench, runs: int) -> Path:
    store = Store(bench.new_store())
    bench.train(NO_WANDB, store=store.root)
    run = store.run(store.run_ids()[0])
    files = {name: (store.folder(run.id) / name).read_bytes() for name in run.files}
    for number in range(runs - 1):
        store.publish(replace(run, id=f"{number:012x}"), files)
    return store.root


def _time_command(bench: Bench, name: str, *arguments: object, most: float) -> None:
    seconds = bench.in_turn({name: lambda: bench.python("lmexp", *arguments).seconds}, 3)
    bench.line(name, seconds[name], "{:.2f} s", most=most)


@section
def reading(bench: Bench) -> None:
    """The reading commands; medians of 3 turns. The 10,000 runs are copies of a default run."""
    swept_store = bench.new_store()
    hundred_runs = ("emb_dim=2,5,10,20,30", "n_hidden=32,64,128,256", "seed=range(5)")
    axes = bench.size(hundred_runs, tiny=("seed=0",))
    bench.train("-m", *axes, "steps=2000", NO_WANDB, store=swept_store)
    crowded_store = _store_of_copies(bench, bench.size(10_000, tiny=3))
    os.sync()  # or the timed commands would share the machine with that writing

    _time_command(bench, "lmexp --help", "--help", most=0.5)
    listing = ("runs", "--all", "--store", crowded_store)
    _time_command(bench, "lmexp runs, 10,000 runs", *listing, most=5)
    report = ("report", "--store", swept_store, "--out", swept_store / "report.html")
    _time_command(bench, "lmexp report, 100 runs", *report, most=15)
