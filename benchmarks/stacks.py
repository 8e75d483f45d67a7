"""The stacked engine on a CPU, against a plain torch loop over the same module."""

from functools import partial
from pathlib import Path

from benchmarks.challenges import project
from benchmarks.harness import Bench, in_turn, process
from lmexp.package import PACKAGE

GATED = """\
from torch import nn

class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 4):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(vocab, 12), nn.LayerNorm(12 * block_size)
        self.up, self.dropout = nn.Linear(12 * block_size, 128), nn.Dropout(0.1)
        self.output = nn.Linear(64, vocab)

    def forward(self, context):
        gate, units = self.up(self.norm(self.embedding(context).flatten(1))).chunk(2, -1)
        return self.output(self.dropout(nn.functional.silu(gate) * units))
"""
LOWEST = {"SGD": 0.0125, "AdamW": 0.0005}
WINDOWS = [(model, name) for model in ("residual", "window", "gated") for name in LOWEST]
QUIET = "workers=1", "evals=1", "wandb.mode=disabled"


def _sixteen(bench: Bench, cases: list[tuple[str, str]], steps: int, least: float) -> None:
    with project(bench):
        Path("models/gated.py").write_text(GATED)
        for model, name in cases:
            own = Path(f"models/{model}.py")
            path = own if own.exists() else PACKAGE / f"models/bundled/{model}.py"
            rates = ",".join(str(LOWEST[name] * 2**power) for power in range(4))
            grid = f"model={model} optimizer={name.lower()} steps={steps} lr={rates} seed=0,1,2,3"
            ours = bench.train("-m", *grid.split(), "engine=stacked", *QUIET).seconds
            plain = "-m", "benchmarks.plain_sweep", path, name, steps, LOWEST[name]
            loop = process(*plain).seconds
            bench.line(f"{model}, {name}: {ours:.1f} s", loop / ours, "{:.1f}×", least)
            if (model, name) == WINDOWS[0]:
                compiled = process(*plain, "compiled").seconds
                bench.line("the loop under torch.compile", loop / compiled, "{:.1f}×")


def stacks(bench: Bench) -> None:
    """4 rates by 4 seeds of 4,000 steps, each scored once: whole processes on one core."""
    _sixteen(bench, WINDOWS, 4000, 3)


def long_stacks(bench: Bench) -> None:
    """The same at 40,000 steps."""
    _sixteen(bench, WINDOWS, 40_000, 5)


def family_stacks(bench: Bench) -> None:
    """The same for two of the bundled families, at 4,000 steps."""
    _sixteen(bench, [("wavenet", "SGD"), ("transformer", "SGD")], 4000, 2)


def never_slower(bench: Bench) -> None:
    """Where engine=auto stacks and gains least: a first challenge at one rate, as a whole process,
    against engine=reference; medians of 3 turns."""
    with project(bench):
        for case in [
            "model=residual steps=200",
            "model=residual steps=300 batch_size=512",
            "model=wavenet steps=200 batch_size=48 dropout=0.1",
            "model=transformer steps=1400 batch_size=64",
            "model=lstm steps=1400",
        ]:

            def seconds(engine: str, case: str = case) -> float:
                words = *case.split(), "lr=0.05", f"engine={engine}", f"store={bench.new_store()}"
                return process("-m", "lmexp.challenge", *words, *QUIET).seconds

            auto, plain = in_turn(
                {e: partial(seconds, e) for e in ("auto", "reference")}, 3
            ).values()
            bench.line(case, auto / plain - 1, "{:+.0%}", most=0.1)
