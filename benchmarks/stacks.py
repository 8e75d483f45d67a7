"""The stacked engine on a CPU, against a plain torch loop over the same module."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import NO_WANDB, Bench, section, swept
from benchmarks.project import project
from benchmarks.timing import Timer, one_core, timed
from lmexp.data.splits import load
from lmexp.package import PACKAGE
from lmexp.training.engines.stacked import Stack
from lmexp.training.setup import Setup

LOWEST_RATE = {"SGD": 0.0125, "AdamW": 0.0005}
OWN_MODELS = list(product(("residual", "window", "gated"), LOWEST_RATE))
SAME_WORK = ("evals=1", NO_WANDB)  # as the plain loop does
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


def _sweep_against_loop(
    bench: Bench, model: str, optimizer: str, steps: int, least: float, more_lines: bool
) -> None:
    """Time a grid of rates by seeds as a plain sweep, and as one plain loop after another."""
    rate_count = bench.size(4, tiny=1)
    steps = bench.size(steps, tiny=2)
    rates = [LOWEST_RATE[optimizer] * 2**power for power in range(rate_count)]
    seeds = bench.size(4, tiny=2)
    grid = (swept("lr", rates), swept("seed", range(seeds)))
    command = ("-m", f"model={model}", f"optimizer={optimizer.lower()}", f"steps={steps}", *grid)
    sweep = bench.train(*command, *SAME_WORK).seconds

    script = ["benchmarks.rivals.plain_sweep", bench.bundled, _model_file(model), optimizer]
    script += ["--steps", steps, "--seeds", seeds, "--rates", *rates]
    loop = bench.python(*script).seconds
    bench.line(f"{model}, {optimizer}: {sweep:.1f} s", loop / sweep, "{:.1f}×", least=least)
    if more_lines:
        on_one_core = bench.train(*command, *SAME_WORK, "workers=1").seconds
        bench.line("the same with workers=1", loop / on_one_core, "{:.1f}×")
        by_default = bench.train(*command).seconds
        bench.line("the same with wandb and 20 evaluations", loop / by_default, "{:.1f}×")
        backend = bench.size("inductor", tiny="eager")  # which traces, but compiles no C++
        compiled = bench.python(*script, "--compile", backend).seconds
        bench.line("the loop under torch.compile", loop / compiled, "{:.1f}×")


def _compare_all(bench: Bench, cases: list[tuple[str, str]], steps: int, least: float) -> None:
    with project(bench):
        for model, optimizer in cases:
            more_lines = (model, optimizer) == OWN_MODELS[0]
            _sweep_against_loop(bench, model, optimizer, steps, least, more_lines)


@section
def stacks(bench: Bench) -> None:
    """A plain sweep of 4 rates by 4 seeds of 4,000 steps, against a loop on one thread. Both are
    whole processes, and score each run once."""
    cases = bench.size(OWN_MODELS, tiny=[("residual", "SGD"), ("window", "AdamW")])
    _compare_all(bench, cases, steps=4000, least=5)


@section
def long_stacks(bench: Bench) -> None:
    """The same as `stacks` at 40,000 steps."""
    cases = bench.size(OWN_MODELS, tiny=[("gated", "SGD")])
    _compare_all(bench, cases, steps=40_000, least=8)


@section
def family_stacks(bench: Bench) -> None:
    """The same as `stacks`, for two of the bundled families."""
    _compare_all(bench, [("wavenet", "SGD"), ("transformer", "SGD")], steps=4000, least=2)


class _PlainVmap(Stack):
    """A stack that calls its function under vmap at every step, and records nothing."""

    @torch.no_grad()
    def _play(self, scalars: Tensor, runs: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        return self._step(scalars, *map(torch.stack, zip(*runs, strict=True)))


def _step_timer(bench: Bench, stack_class: type[Stack], model: str, runs: int) -> Timer:
    spec = bench.spec(f"model={model}")
    setup = Setup("stacked", spec, load(spec.data))
    stack = stack_class([setup.but(seed=run // 4).plain_engine() for run in range(runs)])
    rates = np.full((runs, bench.size(100, tiny=2)), 0.01)
    stack.advance(0, rates)  # the first steps are recorded
    return partial(timed, stack.advance, 0, rates)


@section
def replay(bench: Bench) -> None:
    """The steps of a stack that plays its tape, against plain vmap; one core, medians of 5."""
    cases = list(product(("residual", "window", "gated"), (1, 8, 16)))
    with project(bench), one_core():
        for model, runs in bench.size(cases, tiny=cases[:1]):
            timers = {
                "tape": _step_timer(bench, Stack, model, runs),
                "vmap": _step_timer(bench, _PlainVmap, model, runs),
            }
            seconds = bench.in_turn(timers, 5)
            gain = seconds["vmap"] / seconds["tape"]
            bench.line(f"{model}, a stack of {runs}", gain, "{:.1f}×", least=1.5)


@section
def never_slower(bench: Bench) -> None:
    """Where engine=auto stacks and gains least: a first challenge at one rate, as a whole process,
    against engine=reference; medians of 3 turns."""

    def time_challenge(case: str, engine: str) -> float:
        overrides = (*case.split(), "lr=0.05", f"engine={engine}", "workers=1", *SAME_WORK)
        return bench.command("challenge", *overrides).seconds

    with project(bench):
        for case in bench.size(LEAST_GAIN_CASES, tiny=LEAST_GAIN_CASES[:1]):
            timers = {name: partial(time_challenge, case, name) for name in ("auto", "reference")}
            seconds = bench.in_turn(timers, 3)
            bench.line(case, seconds["auto"] / seconds["reference"] - 1, "{:+.0%}", most=0.1)
