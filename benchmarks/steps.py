"""The cost of a training step on one core."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np
import psutil
import yaml

from benchmarks.harness import Bench, in_turn, timed
from lmexp.data.dataset import Dataset
from lmexp.launch.app import compose_spec
from lmexp.models.mlp.family import step_flops
from lmexp.package import SWEEPS
from lmexp.settings.spec import RunSpec
from lmexp.training.dispatch import Setup
from lmexp.training.loop import Training, advance
from lmexp.wording import label

LARGE = [
    {"n_layers": 2, "n_hidden": 512, "batch_size": 256},
    {"n_layers": 2, "n_hidden": 1024, "batch_size": 32},
    {"n_layers": 2, "n_hidden": 1024, "batch_size": 256},
    {"n_layers": 2, "n_hidden": 2048, "batch_size": 32},
    {"n_layers": 2, "n_hidden": 200, "batch_size": 4096},
    {"n_hidden": 8192},
]


@contextmanager
def one_core() -> Iterator[None]:
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    cores = psutil.Process().cpu_affinity()
    psutil.Process().cpu_affinity(cores[-1:])  # JAX has no setting for its threads
    with threadpool_limits(1):
        yield
    psutil.Process().cpu_affinity(cores)


def _timer(name: str, spec: RunSpec, data: Dataset, seconds: float = 0.1):
    engine = Setup(name, spec, data).start()

    def step(count: int) -> float:
        return timed(lambda: engine.advance(0, np.full(count, 1e-3))) / count

    step(2)
    count = max(3, int(seconds / step(5)))
    return lambda: step(count)


def peers(bench: Bench) -> None:
    """One step of the default model, batch drawing included; medians of 9 turns."""
    from benchmarks import peers as rivals

    spec, data = bench.default()
    with one_core():
        timers = {
            "fused": _timer("fused", spec, data, 0.5),
            "eager loop": rivals.plain(),
            "torch.compile": rivals.compiled(),
            "JAX lax.scan": rivals.scanned(),
            "its arithmetic at the sgemm rate": rivals.sgemm(step_flops(spec, data.vocab)),
        }
        seconds = in_turn(timers, 9)
    for name, value in seconds.items():
        bench.line(name, value * 1e6, "{:.1f} µs")
    fused, *others, limit = seconds.values()
    for name, value, least in zip(list(seconds)[1:], others, (9, 1, 1), strict=False):
        bench.line(f"fused against {name}", value / fused, "{:.1f}×", least)
    bench.line("fused, as a share of the sgemm rate", limit / fused, "{:.0%}", 0.75)
    best = compose_spec(["experiment=best"])
    with one_core():
        timers = {"fused": _timer("fused", best, data, 0.2)}
        timers["limit"] = rivals.sgemm(step_flops(best, data.vocab))
        fused, limit = in_turn(timers, 9).values()
    bench.line("the same for experiment=best", limit / fused, "{:.0%}", 0.8)


def _swept_shapes() -> list[dict[str, object]]:
    found = {}
    for file in sorted(SWEEPS.glob("*.yaml")):
        params = yaml.safe_load(file.read_text())["hydra"]["sweeper"]["params"]
        if "model" in params or "experiment" in params:
            continue  # not the default MLP on a list
        shaping = [key for key in params if key not in ("lr", "seed", "data.fraction")]
        grid = {key: yaml.safe_load(f"[{params[key]}]") for key in shaping}
        for values in product(*grid.values()):
            shape = dict(zip(grid, values, strict=True))
            found[label(shape)] = shape
    return list(found.values())


def shapes(bench: Bench) -> None:
    """Speed-up of the fused engine over the reference engine; medians of 5 turns."""
    default, data = bench.default()
    swept, ratios = _swept_shapes(), {}
    with one_core():
        for shape in swept + LARGE:
            spec = default.but(**shape)
            seconds = in_turn({e: _timer(e, spec, data) for e in ("fused", "reference")}, 5)
            ratios[label(shape)] = seconds["reference"] / seconds["fused"]
    ranked = sorted(map(label, swept), key=ratios.__getitem__)
    bench.line(
        f"median of the {len(swept)} shapes in sweeps/", ratios[ranked[len(swept) // 2]], "{:.1f}×"
    )
    for name in ranked[:5]:
        bench.line(name, ratios[name], "{:.1f}×", 4)
    for name in map(label, LARGE):
        bench.line(f"beyond sweeps/: {name}", ratios[name], "{:.1f}×", 1)


def diagnostics(bench: Bench) -> None:
    """The diagnostics of a default run, against the whole run; medians of 5 turns."""
    spec, data = bench.default()
    runs = []

    def train() -> None:
        runs.append(Training(Setup("fused", spec, data)))
        while not runs[-1].done:
            advance(runs[-1:])

    def measure() -> None:
        engine = runs[-1].engine
        for _ in range(spec.evals):
            engine.watch()()

    seconds = in_turn({"run": lambda: timed(train), "part": lambda: timed(measure)}, 5)
    bench.line("a default run, with its evaluations", seconds["run"], "{:.2f} s")
    bench.line("diagnostics' share", seconds["part"] / seconds["run"], "{:.1%}", most=0.05)
