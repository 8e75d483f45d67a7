"""Comparisons that a careless method gets wrong, and challenges."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import NAMES, cli, edit, latest, launch, loaded, report, train, wait_until

import lmexp
from benchmarks import worlds
from lmexp import figures
from lmexp.store.folder import Store

MODEL = """\
import time
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 1, scale: float = 4.0, norm: bool = False):
        super().__init__()
        self.table, self.scale = nn.Embedding(vocab, vocab), scale
        nn.init.normal_(self.table.weight, std=0.01 / scale)

    def forward(self, context):
        return self.scale * self.table(context[:, -1])
"""
TINY = ("data.path=words.txt", "steps=300", "evals=1", "n_hidden=16")


@pytest.fixture(autouse=True)
def models():
    Path("models").mkdir()
    Path("models/mine.py").write_text(MODEL)


def challenge(*words):
    launch([*TINY[: 3 if "model=mine" in words else 4], *words], kind="challenge")
    return lmexp.load_challenges()[-1]


def test_a_model_that_only_needs_another_rate_is_not_called_worse():
    """Scaling the logits by s is the same as scaling the rate by its square."""
    grid = ("-m", "model=mine", "scale=4,1", "steps=60", "evals=1", "batch_size=256", "eps=0.03")
    done = train(*grid, "seed=0,1,2")
    assert "Use scale=4.0 at lr=0.1" in done.stdout and "has not been found" in done.stdout
    assert (
        "lr of A and B has not been found"
        in cli("compare", *lmexp.load_runs(sweep="latest").id[::3]).stdout
    )
    assert "at the edge of those tried" in train(*grid, "seed=0,1,2", "lr=0.1,0.4").stdout
    assert not lmexp.recommend().settled
    assert "Settled at lr=0.1" in train(*grid, "lr=0.1", "settle=true").stdout
    train(*grid, "settle=true")
    fast, slow = lmexp.plateau("scale")[0].values[::-1]
    assert slow.tuned[0]["lr"] == pytest.approx(16 * fast.tuned[0]["lr"], rel=0.02)
    assert lmexp.recommend().settled and abs(slow.val_nll - fast.val_nll) < 0.003
    lines = figures.by_key().axes[1].get_legend_handles_labels()[1]
    assert {"scale=1.0", "scale=4.0"} < set(lines)


def test_a_rate_far_below_one_that_diverges_is_not_the_best():
    train("-m", "lr=0.001,30", "activation=relu", "settle=true", *TINY)
    assert lmexp.recommend().settings["lr"] > 0.1


def test_a_users_validation_file_is_never_pooled():
    Path("val.txt").write_text("\n".join(word[::-1] for word in NAMES[:60]))
    own = (*TINY, "data.val_path=val.txt")
    done = train("-m", "activation=relu,gelu", "block_size=2,3", "settle=true", "lr=0.2", *own)
    assert (
        "over 5 folds" not in done.stdout + done.stderr
        and "too few validation words" in done.stdout
    )
    launch([*own, "budget=0.01"], kind="tune")
    assert set(lmexp.load_runs()["data.folds"]) == {1}
    assert "would pool" in train(*own, "data.folds=2", status=1).stderr


@pytest.mark.parametrize("kind", ["list", "text"])
def test_nothing_starts_from_weights_that_know_its_held_out_words(kind):
    own = (*TINY, f"data.kind={kind}")
    train(*own)
    parent = f"init_from={latest()}"
    leaks = ["data.folds=5", "data.split_seed=1" if kind == "list" else "data.train_size=0.5"]
    for leak in leaks:
        assert "words that now validate" in train(*own, parent, leak, status=1).stderr
    said = train(
        "-m", *own, parent, "activation=relu,gelu", "settle=true", "eps=1e-4", "lr=0.1"
    ).stderr
    assert "over 5 folds" not in said
    train(*own, parent, "data.fraction=0.01")  # whose own few words are harmless
    assert (
        "words that now validate" in train(*own, f"init_from={latest()}", leaks[1], status=1).stderr
    )


def test_a_slow_model_neither_starves_another_nor_outlasts_the_budget():
    edit(
        "models/mine.py", "        return self.s", "        time.sleep(0.02)\n        return self.s"
    )
    began = time.monotonic()
    done = train("-m", "model=mine,mlp", "settle=true", "budget=2", "workers=1", "steps=9000")
    assert "Use model=mlp" in done.stdout and "budget of 2 s ran out" in done.stdout
    assert time.monotonic() - began < 90  # its steps alone would take three minutes


def test_no_context_longer_than_the_longest_word_is_tried():
    Path("words.txt").write_text("\n".join(a + b + a for a in "abcdefgh" for b in "ijklmnop" * 40))
    train("-m", "block_size=1,2", "settle=true", "lr=0.5", "steps=600", "evals=1", "n_hidden=30")
    assert lmexp.load_runs().block_size.max() == 3


def test_each_switch_is_given_its_worth_and_a_trifling_saving_buys_no_loss():
    done = train("-m", "direct=false,true", "batchnorm=false,true", "seed=0,1", *TINY, "eps=0.2")
    means = lmexp.load_runs().groupby(["direct", "batchnorm"]).val_nll.mean()
    worth = (means[False] - means[True]).mean()
    assert f"direct: true is worth {worth:.3f} (" in done.stdout and "2 of 2 pairs" in done.stdout
    assert lmexp.recommend().settings["batchnorm"] == means[False].idxmin()


def test_an_unfinished_tuning_says_what_its_model_lacks():
    Path("words.txt").write_text("\n".join(NAMES[:1500]))
    done = launch([*TINY, "budget=0.001"], kind="tune")
    assert "trained on only 900 of the 1,500 words" in done.stdout
    found, counts = lmexp.recommend(), lmexp.load_audit()["baselines"]
    assert f"by {abs(found.val_nll - counts['ngram']):.3f}" in found.baseline


def test_a_series_from_its_first_champion_to_its_report(here):
    first = challenge("block_size=1", "emb_dim=2")
    assert challenge("block_size=1", "emb_dim=2").lines[0].startswith("Same: nothing has changed")
    better = challenge("direct=true", "steps=1200", f"data.path={here}/words.txt")
    assert better.gain_low > 0.005 and better.champion == first.run
    assert "trains 4.0 times as long" in " ".join(better.lines)
    worse = challenge("model=mine", "steps=20")
    assert (
        challenge("activation=relu", "lr=1e9").lines[0] == "Worse: it diverges at the rate given."
    )
    rows = loaded("challenges")
    assert [row["outcome"] for row in rows] == ["first", "same", "better", "worse", "worse"]
    assert rows[2]["differences"]["steps"] == [300, 1200]
    seeds = lmexp.load_runs().set_index("id").seed
    assert seeds[better.scored].tolist() == seeds[better.champion_scored].tolist()
    assert seeds[better.scored].tolist() == list(range(10, 20))  # none of which chose a rate
    assert worse.champion_scored == better.scored and worse.runs_trained < len(better.scored)

    assert (
        loaded("eval", "champion")["id"] == lmexp.load_model("champion:challenge").id == better.run
    )
    assert "Keeping 1 run" in cli("rm", first.scored[0], "--yes").stderr
    found = lmexp.compare(first.run, better.run, split="test")
    assert found.rates_found == (True, True)
    assert found.b_nll == pytest.approx(lmexp.load_model(better.run).nll("test"))
    page = report("--sweep", worse.sweep)
    assert "The series challenge" in page and "over the first" in page and worse.lines[0] in page
    assert "self.scale * self.table" in page and "torch=" in page and str(here) not in page


def test_an_edit_meets_the_champion_as_it_was_stored():
    own = ("model=mine", "steps=60", "batch_size=256", "eps=0.03")
    challenge(*own)
    edit("models/mine.py", "context[:, -1])", "context[:, -1]) / 4")
    found = challenge(*own)
    assert found.outcome == "same" and "+        return" in " ".join(found.lines)
    old, new = found.differences["lr"]
    assert new == pytest.approx(16 * old, rel=0.02)

    before = loaded("challenges")
    edit("models/mine.py", "class Model", "clas Model")
    assert "SyntaxError" in launch([*TINY[:3], *own], 1, kind="challenge").stderr
    assert "different data" in launch([*TINY, "data.split_seed=1"], 1, kind="challenge").stderr
    assert "one value of" in launch([*TINY, "emb_dim=2,3"], 1, kind="challenge").stderr
    *earlier, broken = loaded("challenges")
    assert earlier == before and broken["ground"] == "does not load"
    next(Path("runs/series").iterdir()).write_text("{")
    assert "damaged" in launch(TINY, 1, kind="challenge").stderr


def test_interrupted_or_simultaneous_challenges_crown_no_one_wrongly():
    challenge("block_size=1", "emb_dim=2")
    command = [sys.executable, "-m", "lmexp.challenge", *TINY, "steps=6000"]
    before = len(Store("runs").run_ids())
    with subprocess.Popen(command) as process:
        wait_until(lambda: len(Store("runs").run_ids()) > before)
        process.send_signal(signal.SIGKILL)
    assert len(loaded("challenges")) == 1
    spent = challenge("steps=6000", "budget=0.0001")
    assert (spent.outcome, spent.exit_status) == ("undecided", 4)
    both = [subprocess.Popen(command) for _ in range(2)]
    assert sorted(process.wait(120) for process in both) == [0, 3]
    assert [row["outcome"] for row in loaded("challenges")] == ["first", "better", "same"]


@pytest.mark.parametrize("risk", [0.1, 0.3])
def test_luck_in_which_side_diverges_decides_nothing(risk):
    def truth(kind, lr):
        return 2.1 + 0.03 * abs(np.log2(lr / 0.4))

    wrong = 0
    for trial in range(40):
        world = worlds.World(truth, {"kind": (0, 1), "lr": (0.1,)}, trial, sizes=[])
        world.simulator.risk = lambda kind, lr: risk * (lr > 0.3) + (lr > 0.6)
        ranking = world.settle().ranking
        wrong += ranking.settled and np.ptp([*ranking.mean_loss.values()]) > 0.02
    assert wrong <= 2
