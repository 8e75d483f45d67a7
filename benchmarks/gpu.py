"""The stacked engine on a GPU."""

from functools import partial

import lmexp
from benchmarks.harness import NO_WANDB, Bench, NoGpu, section
from benchmarks.timing import timed

GRID = ("block_size=2,3,5,8", "emb_dim=2,10,20,30", "n_hidden=64,128,200,300", "seed=range(5)")
GRID_STEPS = 320 * 20_000


@section
def gpu(bench: Bench) -> None:
    """320 runs of 20,000 steps as a whole process, wandb disabled; medians of 3 turns."""
    import torch

    from benchmarks.rivals import eager

    if not torch.cuda.is_available():
        raise NoGpu("there is no GPU")
    bench.remark(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    parameters = eager.init(3, device="cuda")
    examples, _ = eager.splits(bench.bundled, 3, "cuda")
    loop_steps = bench.size(2000, tiny=2)
    grid = bench.size(GRID, tiny=("seed=0,1",))
    stores = {device: bench.new_store() for device in ("cuda", "cpu")}

    def eager_loop() -> None:
        eager.train(parameters, examples, loop_steps)
        torch.cuda.synchronize()

    def time_grid(device: str) -> float:
        options = (f"device={device}", "force=true", NO_WANDB)
        return bench.train("-m", *grid, *options, store=stores[device]).seconds

    for device in stores:
        bench.warm_up(f"device={device}", NO_WANDB)
    timers = {"grid": partial(time_grid, "cuda"), "loop": partial(timed, eager_loop)}
    seconds = bench.in_turn(timers, 3)
    step_seconds = seconds["loop"] / loop_steps
    bench.line("the grid on the GPU", seconds["grid"], "{:.1f} s", most=30)
    bench.line("the eager loop's step on that card", step_seconds * 1e6, "{:.0f} µs")
    speed_up = GRID_STEPS * step_seconds / seconds["grid"]
    bench.line("throughput against the eager loop", speed_up, "{:.0f}×", least=100)
    bench.line("the grid on this machine's cores, once", time_grid("cpu"), "{:.1f} s")

    stacked = lmexp.load_runs(stores["cuda"], sweep="latest").val_nll
    fused = lmexp.load_runs(stores["cpu"], sweep="latest").val_nll
    bench.line("largest difference in a run's NLL", (stacked - fused).abs().max(), "{:.5f}")
