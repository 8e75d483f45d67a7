"""The cost of a training step on one core."""

from functools import partial
from itertools import product

import numpy as np
import yaml

from benchmarks.harness import Bench, section
from benchmarks.timing import Timer, one_core, timed
from lmexp.data.splits import load
from lmexp.models.mlp.family import step_flops
from lmexp.package import SWEEPS
from lmexp.settings.spec import RunSpec
from lmexp.settings.values import Flat
from lmexp.training.loop import Training, advance
from lmexp.training.setup import Setup
from lmexp.wording import label

LARGE_SHAPES = [
    {"n_layers": 2, "n_hidden": 512, "batch_size": 256},
    {"n_layers": 2, "n_hidden": 1024, "batch_size": 32},
    {"n_layers": 2, "n_hidden": 1024, "batch_size": 256},
    {"n_layers": 2, "n_hidden": 2048, "batch_size": 32},
    {"n_layers": 2, "n_hidden": 200, "batch_size": 4096},
    {"n_hidden": 8192},
]
LEAST_SPEED_UPS = {"eager loop": 9, "torch.compile": 1, "JAX lax.scan": 1}
AT_SGEMM_RATE = "its arithmetic at the sgemm rate"


def _engine_timer(bench: Bench, engine_name: str, spec: RunSpec, seconds: float) -> Timer:
    """Return a timer of one step, which averages over about this many seconds of steps."""
    engine = Setup(engine_name, spec, load(spec.data)).start()

    def time_step(steps: int) -> float:
        return timed(engine.advance, 0, np.full(steps, 1e-3)) / steps

    time_step(2)  # the first steps load the kernels
    steps = max(3, int(seconds / time_step(5)))
    return partial(time_step, bench.size(steps, tiny=1))


@section
def peers(bench: Bench) -> None:
    """One step of the default model, batch drawing included; medians of 9 turns."""
    from benchmarks.rivals import compilers

    spec = bench.spec()
    names = bench.bundled
    vocab = load(spec.data).vocab
    backend = bench.size("inductor", tiny="eager")  # which traces, but compiles no C++
    with one_core():
        time_flop = compilers.sgemm(bench.size(1536, tiny=32))
        timers = {
            "fused": _engine_timer(bench, "fused", spec, 0.5),
            "eager loop": compilers.plain(names, bench.size(2000, tiny=2)),
            "torch.compile": compilers.compiled(names, bench.size(3000, tiny=2), backend),
            "JAX lax.scan": compilers.scanned(names, bench.size(5000, tiny=2)),
            AT_SGEMM_RATE: lambda: time_flop() * step_flops(spec, vocab),
        }
        seconds = bench.in_turn(timers, 9)
    for name, step_seconds in seconds.items():
        bench.line(name, step_seconds * 1e6, "{:.1f} µs")
    for name, least in LEAST_SPEED_UPS.items():
        speed_up = seconds[name] / seconds["fused"]
        bench.line(f"fused against {name}", speed_up, "{:.1f}×", least=least)
    share = seconds[AT_SGEMM_RATE] / seconds["fused"]
    bench.line("fused, as a share of the sgemm rate", share, "{:.0%}", least=0.75)

    best = bench.spec("experiment=best")
    with one_core():
        timers = {
            "fused": _engine_timer(bench, "fused", best, 0.2),
            AT_SGEMM_RATE: lambda: time_flop() * step_flops(best, vocab),
        }
        seconds = bench.in_turn(timers, 9)
    share = seconds[AT_SGEMM_RATE] / seconds["fused"]
    bench.line("the same for experiment=best", share, "{:.0%}", least=0.8)


def _swept_shapes() -> list[Flat]:
    """List each distinct MLP that a file in sweeps/ trains."""
    shapes = {}
    for file in sorted(SWEEPS.glob("*.yaml")):
        params = yaml.safe_load(file.read_text())["hydra"]["sweeper"]["params"]
        if "model" in params or "experiment" in params:
            continue  # it is not the default MLP on a list
        shaping_keys = [key for key in params if key not in ("lr", "seed", "data.fraction")]
        axes = [yaml.safe_load(f"[{params[key]}]") for key in shaping_keys]
        for values in product(*axes):
            shape = dict(zip(shaping_keys, values, strict=True))
            shapes[label(shape)] = shape
    return list(shapes.values())


def _speed_ups(bench: Bench, shapes: list[Flat]) -> dict[str, float]:
    """Return the fused engine's speed-up over the reference engine, by the shape's label."""
    default = bench.spec()
    speed_ups = {}
    with one_core():
        for shape in bench.size(shapes, tiny=shapes[:1]):
            spec = default.but(**shape)
            timers = {
                name: _engine_timer(bench, name, spec, 0.1) for name in ("fused", "reference")
            }
            seconds = bench.in_turn(timers, 5)
            speed_ups[label(shape)] = seconds["reference"] / seconds["fused"]
    return speed_ups


@section
def shapes(bench: Bench) -> None:
    """Speed-up of the fused engine over the reference engine; medians of 5 turns."""
    speed_ups = _speed_ups(bench, _swept_shapes())
    slowest_first = sorted(speed_ups, key=speed_ups.get)
    middle = slowest_first[len(slowest_first) // 2]
    bench.line(f"median of the {len(speed_ups)} shapes in sweeps/", speed_ups[middle], "{:.1f}×")
    for name in slowest_first[:5]:
        bench.line(name, speed_ups[name], "{:.1f}×", least=4)
    for name, speed_up in _speed_ups(bench, LARGE_SHAPES).items():
        bench.line(f"beyond sweeps/: {name}", speed_up, "{:.1f}×", least=1)


@section
def diagnostics(bench: Bench) -> None:
    """The diagnostics of a default run, against the whole run; medians of 5 turns."""
    spec = bench.spec()
    data = load(spec.data)
    runs = []

    def train() -> None:
        run = Training(Setup("fused", spec, data))
        while not run.done:
            advance([run])
        runs.append(run)

    def diagnose() -> None:
        for _ in range(spec.evals):
            measure = runs[-1].engine.watch()
            measure()

    timers = {"run": partial(timed, train), "diagnostics": partial(timed, diagnose)}
    seconds = bench.in_turn(timers, 5)
    bench.line("a default run, with its evaluations", seconds["run"], "{:.2f} s")
    bench.line("diagnostics' share", seconds["diagnostics"] / seconds["run"], "{:.1%}", most=0.05)
