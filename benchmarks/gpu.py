"""The stacked engine on a GPU."""

import lmexp
from benchmarks.harness import Bench, in_turn, timed

GRID = ("block_size=2,3,5,8", "emb_dim=2,10,20,30", "n_hidden=64,128,200,300", "seed=range(5)")
STEPS = 320 * 20_000


def gpu(bench: Bench) -> None:
    """320 runs of 20,000 steps as a whole process, wandb disabled; medians of 3 turns."""
    import torch

    from benchmarks import eager

    if not torch.cuda.is_available():
        return print("| not measured: there is no GPU | | |")
    print(f"| {torch.cuda.get_device_name()}, torch {torch.__version__} | | |")
    p, (examples, _) = eager.init(3, device="cuda"), eager.splits(3, "cuda")
    stores = {device: bench.new_store() for device in ("cuda", "cpu")}

    def loop() -> None:
        eager.train(p, examples, 2000)
        torch.cuda.synchronize()

    def sweep(device: str) -> float:
        options = (f"device={device}", "force=true", "wandb.mode=disabled")
        return bench.train("-m", *GRID, *options, store=stores[device]).seconds

    for device in stores:  # compile, and check parity
        bench.train("steps=1", f"device={device}", "wandb.mode=disabled")
    ours, step = in_turn(
        {"": lambda: sweep("cuda"), "loop": lambda: timed(loop) / 2000}, 3
    ).values()
    bench.line("the grid on the GPU", ours, "{:.1f} s", most=30)
    bench.line("the eager loop's step on that card", step * 1e6, "{:.0f} µs")
    bench.line("throughput against the eager loop", STEPS * step / ours, "{:.0f}×", 100)
    bench.line("the grid on this machine's cores, once", sweep("cpu"), "{:.1f} s")
    stacked, fused = (lmexp.load_runs(s, sweep="latest").val_nll for s in stores.values())
    bench.line("largest difference in a run's NLL", (stacked - fused).abs().max(), "{:.5f}")
