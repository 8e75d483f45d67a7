"""The stacked engine on a CPU, against a plain torch loop over the same module."""

from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.harness import NO_WANDB, Bench, section, swept
from benchmarks.project import project
from lmexp.package import PACKAGE

LOWEST_RATE = {"SGD": 0.0125, "AdamW": 0.0005}
OWN_MODELS = list(product(("residual", "window", "gated"), LOWEST_RATE))
ONE_CORE = ("workers=1", "evals=1", NO_WANDB)
LEAST_GAIN_CASES = [
    "model=residual steps=200",
    "model=residual steps=300 batch_size=512",
    "model=wavenet steps=200 batch_size=48 dropout=0.1",
    "model=transformer steps=1400 batch_size=64",
    "model=lstm steps=1400",
]


def _model_file(model: str) -> Path:
    in_project = Path(f"models/{model}.py")
    return in_project if in_project.exists() else PACKAGE / f"models/bundled/{model}.py"


def _stack_against_loop(
    bench: Bench, model: str, optimizer: str, steps: int, least: float, compile_too: bool
) -> None:
    """Time a grid of rates by seeds as one stack, and as one plain loop after another."""
    rate_count = bench.size(4, tiny=1)
    steps = bench.size(steps, tiny=2)
    rates = [LOWEST_RATE[optimizer] * 2**power for power in range(rate_count)]
    seeds = bench.size(4, tiny=2)
    grid = (swept("lr", rates), swept("seed", range(seeds)))
    overrides = (f"model={model}", f"optimizer={optimizer.lower()}", f"steps={steps}", *grid)
    stacked = bench.train("-m", *overrides, "engine=stacked", *ONE_CORE).seconds

    script = ["benchmarks.rivals.plain_sweep", bench.bundled, _model_file(model), optimizer]
    script += ["--steps", steps, "--seeds", seeds, "--rates", *rates]
    loop = bench.python(*script).seconds
    bench.line(f"{model}, {optimizer}: {stacked:.1f} s", loop / stacked, "{:.1f}×", least=least)
    if compile_too:
        backend = bench.size("inductor", tiny="eager")  # which traces, but compiles no C++
        compiled = bench.python(*script, "--compile", backend).seconds
        bench.line("the loop under torch.compile", loop / compiled, "{:.1f}×")


def _compare_all(bench: Bench, cases: list[tuple[str, str]], steps: int, least: float) -> None:
    with project(bench):
        for model, optimizer in cases:
            compile_too = (model, optimizer) == OWN_MODELS[0]
            _stack_against_loop(bench, model, optimizer, steps, least, compile_too)


@section
def stacks(bench: Bench) -> None:
    """4 rates by 4 seeds of 4,000 steps, each scored once: whole processes on one core."""
    cases = bench.size(OWN_MODELS, tiny=[("residual", "SGD"), ("window", "AdamW")])
    _compare_all(bench, cases, steps=4000, least=3)


@section
def long_stacks(bench: Bench) -> None:
    """4 rates by 4 seeds of 40,000 steps, each scored once: whole processes on one core."""
    cases = bench.size(OWN_MODELS, tiny=[("gated", "SGD")])
    _compare_all(bench, cases, steps=40_000, least=5)


@section
def family_stacks(bench: Bench) -> None:
    """4 rates by 4 seeds of 4,000 steps for two of the bundled families, as in `stacks`."""
    _compare_all(bench, [("wavenet", "SGD"), ("transformer", "SGD")], steps=4000, least=2)


@section
def never_slower(bench: Bench) -> None:
    """Where engine=auto stacks and gains least: a first challenge at one rate, as a whole process,
    against engine=reference; medians of 3 turns."""

    def time_challenge(case: str, engine: str) -> float:
        overrides = (*case.split(), "lr=0.05", f"engine={engine}", *ONE_CORE)
        return bench.command("challenge", *overrides).seconds

    with project(bench):
        for case in bench.size(LEAST_GAIN_CASES, tiny=LEAST_GAIN_CASES[:1]):
            timers = {name: partial(time_challenge, case, name) for name in ("auto", "reference")}
            seconds = bench.in_turn(timers, 3)
            bench.line(case, seconds["auto"] / seconds["reference"] - 1, "{:+.0%}", most=0.1)
