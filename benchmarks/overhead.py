"""What lmexp costs beside training."""

import os
from dataclasses import replace

from benchmarks.harness import Bench, in_turn, process
from lmexp.store.folder import Store

ONE_STEP = ("-m", "steps=1", "wandb.mode=disabled", "block_size=1,2,3,4,5", "n_hidden=100,200")


def grid(bench: Bench) -> None:
    """Grids of one-step runs on the bundled list, each evaluated exactly and stored."""
    bench.train("steps=1")
    ours = bench.train(*ONE_STEP, "seed=range(100)").seconds
    empty = ["+steps=0", "+seed=range(100)", f"hydra.sweep.dir={bench.folder}"]
    stock = process("-m", "benchmarks.eager_app", "-m", *empty).seconds / 100
    bench.line("lmexp, a job of 1,000", ours, "{:.1f} ms", most=25)
    bench.line("stock Hydra, a job that does nothing and has no config", stock * 1e3, "{:.1f} ms")
    few, many = (bench.train(*ONE_STEP, f"seed=range({n})", memory=True) for n in (20, 200))
    bench.line("peak memory at 200 jobs", few.megabytes, "{:.0f} MB")
    bench.line("peak memory at 2,000 jobs", many.megabytes, "{:.0f} MB", most=1.25 * few.megabytes)


def reading(bench: Bench) -> None:
    """The reading commands; medians of 3 turns. The 10,000 runs are copies of a default run."""
    hundred, crowded = bench.new_store(), Store(bench.new_store())
    sizes = ("emb_dim=2,5,10,20,30", "n_hidden=32,64,128,256", "seed=range(5)")
    bench.train("-m", *sizes, "steps=2000", "wandb.mode=disabled", store=hundred)
    bench.train("wandb.mode=disabled", store=crowded.root)
    run = crowded.run(crowded.run_ids()[0])
    files = {name: (crowded.folder(run.id) / name).read_bytes() for name in run.files}
    for number in range(9_999):
        crowded.publish(replace(run, id=f"{number:012x}"), files)
    os.sync()  # or the timed commands would share the machine with that writing
    for name, arguments, most in [
        ("lmexp --help", ["--help"], 0.5),
        ("lmexp runs, 10,000 runs", ["runs", "--all", "--store", crowded.root], 5),
        ("lmexp report, 100 runs", ["report", "--store", hundred, "--out", hundred / "r.html"], 15),
    ]:
        seconds = in_turn({name: lambda a=arguments: process("-m", "lmexp", *a).seconds}, 3)
        bench.line(name, seconds[name], "{:.2f} s", most=most)
