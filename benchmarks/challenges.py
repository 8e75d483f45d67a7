"""lmexp.challenge: how often it is wrong, against what, and how long it takes."""

import io
import re
from contextlib import chdir, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np

import lmexp
from benchmarks import worlds
from benchmarks.harness import Bench, in_turn, process, standard_second
from lmexp.package import PACKAGE
from lmexp.search.settle import ALPHA
from lmexp.stats.estimator import gain
from lmexp.stats.metric import Band
from lmexp.store.folder import WORDS, Store
from lmexp.studies.study import candidate

QUICK = ("steps=2000", "evals=1", "wandb.mode=disabled")
WINDOW = """\
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 3, scale: float = 1.0, gelu: bool = False):
        super().__init__()
        self.embedding, self.first = nn.Embedding(vocab, 10), nn.Linear(10 * block_size, 200)
        self.act, self.output = nn.GELU() if gelu else nn.Tanh(), nn.Linear(200, vocab)
        self.scale = scale

    def forward(self, context):
        return self.scale * self.output(self.act(self.first(self.embedding(context).flatten(1))))
"""
# The champion, the challenger, and the lowest of the exhaustive grid's ten rates.
PAIRS = [
    ("", "model=window gelu=true scale=0.2", 0.025),
    ("n_hidden=1024", "optimizer=adamw n_hidden=64", 0.003),
    ("batch_size=4", "batch_size=128", 0.00625),
    ("schedule=constant", "schedule=linear batch_size=64", 0.00625),
    ("n_hidden=1024", "n_hidden=32", 0.00625),
    ("", "grad_clip=0.2", 0.025),
    ("block_size=8 n_hidden=512", "block_size=8 activation=relu batchnorm=true", 0.00625),
    ("optimizer=adamw n_hidden=16 emb_dim=4", "optimizer=adamw n_hidden=256 n_layers=2", 0.000375),
    ("n_layers=4 n_hidden=128 emb_dim=30", "n_hidden=64 activation=gelu", 0.00625),
    ("grad_clip=0.1", "grad_clip=1", 0.05),
]


def residual() -> str:
    """The manual's example."""
    return re.findall(
        r"```python\n(.*?)```", (PACKAGE.parent / "docs/models.md").read_text(), re.S
    )[0]


@contextmanager
def project(bench: Bench):
    with chdir(bench.folder):
        Path("models").mkdir(exist_ok=True)
        Path("models/residual.py").write_text(residual())
        Path("models/window.py").write_text(WINDOW)
        yield


def quietly(function, *words: str, **settings):
    with redirect_stdout(io.StringIO()):
        return function(*words, **settings)


def simulated(bench: Bench) -> None:
    """Challenges among simulated runs, with the noise of the bundled names."""
    crowns = [worlds.series(0.0, "names", 100, trial).count("better") for trial in range(60)]
    bench.line(
        "of 60 series of 100 idle edits, any crowned",
        np.mean(np.greater(crowns, 0)),
        "{:.0%}",
        most=0.05,
    )
    bench.line(
        "a true gain of 2 ε is crowned, of 300", worlds.crowned(0.02, "names", 300), "{:.0%}", 0.8
    )


def idle_edits(bench: Bench) -> None:
    """The residual model on makemore's list, edited to draw some random numbers first."""
    with project(bench):
        words = (bench.makemore, "model=residual", *QUICK)
        first = quietly(lmexp.run_challenge, *words)
        rate, lowest = lmexp.show(first.run)["settings"]["lr"], lmexp.show(first.run)["val_nll"]
        outcomes, kept = [], 0
        for edit in range(1, 21):
            idle = f"super().__init__()\n        torch.rand({edit})"
            Path("models/residual.py").write_text(residual().replace("super().__init__()", idle))
            found = quietly(lmexp.run_challenge, *words)
            outcomes.append(found.outcome)
            nll = (
                lmexp.load_runs(sweep=found.sweep)
                .query(f"seed == 0 and lr == {rate}")
                .val_nll.iloc[0]
            )
            kept, lowest = kept + (nll < lowest), min(nll, lowest)
    bench.line("crowned, of 20", outcomes.count("better"), "{}", most=0)
    for outcome in ("same", "undecided", "worse"):
        bench.line(outcome, outcomes.count(outcome), "{}")
    bench.line("kept by the rule: keep if lower", kept, "{}")


def _exhaustive(store: Path, words: list[str], lowest: float):
    rates = [float(f"{lowest * 2**power:.3g}") for power in range(10)]
    sweep = quietly(lmexp.run_sweep, *words, *QUICK, lr=rates, seed=range(100, 110), store=store)
    runs = lmexp.load_runs(store, sweep=sweep)
    best = runs.val_nll.where(runs.status == "finished", np.inf).groupby(runs.lr).mean().idxmin()
    assert rates[0] < best < rates[-1], f"the grid misses the best rate of {words}"
    own = [*map(Store(store).find, runs.id[runs.lr == best])]
    return (
        best,
        candidate(Store(store), {}, own).losses,
        Store(store).tensors(own[0], WORDS)["tokens"],
    )


def pairs(bench: Bench) -> None:
    """Two challenges from an empty store, against ten rates on ten other seeds for each side."""
    band, grid = Band(0.01), bench.new_store()
    with project(bench):
        for old, new, lowest in PAIRS:
            store = bench.new_store()
            for side in (old, new):
                found = quietly(lmexp.run_challenge, *side.split(), *QUICK, store=store)
            (a, before, tokens), (b, after, _) = (
                _exhaustive(grid, s.split(), lowest) for s in (old, new)
            )
            truth = gain(before, after, tokens, band, ALPHA)
            verdict = (
                "better" if truth.low > band.lower else "worse" if truth.high < -band.lower else ""
            )
            verdict = verdict or ("same" if band.is_negligible(truth) else "undecided")
            name = (
                f"{old or 'default'} → {new}: rates {max(a / b, b / a):.0f}× apart, {verdict} by "
            )
            name += f"{truth.value:.3f}; lmexp says {found.outcome} by {found.gain:.3f}"
            bench.line(name, found.outcome == verdict, "{}", True)
            bench.line("its runs, against 200", len(lmexp.load_runs(store)), "{}", most=50)


def timed_challenge(bench: Bench) -> None:
    """The residual model with GELU against itself with tanh, whose runs are stored; medians of
    3 turns."""

    def seconds(engine: str) -> float:
        store, path = bench.new_store(), Path("models/residual.py")
        words = "model=residual", "steps=2000", f"engine={engine}", f"store={store}"
        path.write_text(residual())
        process("-m", "lmexp.challenge", *words)
        path.write_text(residual().replace("torch.tanh", "nn.functional.gelu"))
        found = process("-m", "lmexp.challenge", *words).seconds  # which fails unless it is better
        runs[engine] = len(lmexp.load_runs(store, sweep="latest"))
        return found

    runs: dict[str, int] = {}
    with project(bench):
        ours, plain = in_turn({e: partial(seconds, e) for e in ("auto", "reference")}, 3).values()
    bench.line("runs", runs["auto"], "{}")
    bench.line("standard seconds", ours / standard_second(), "{:.0f}", most=30)
    bench.line("as a share of its time without stacking", ours / plain, "{:.0%}", most=0.5)


def muon(bench: Bench) -> None:
    """experiment=quick at 1,000 steps on the bundled names: Muon challenges AdamW."""
    for name in ("adamw", "muon"):
        words = "experiment=quick", f"optimizer={name}", *QUICK, "steps=1000", "budget=900"
        found = quietly(lmexp.run_challenge, *words, store=bench.folder)
    print("\n".join(f"| {line} | | |" for line in found.lines[:3]))
