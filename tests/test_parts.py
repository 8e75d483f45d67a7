"""A user's optimizer, schedule and loss, from a file or from Python."""

import json
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from conftest import NAMES, cli, edit, follow, latest, launch, loaded, report, train
from nbclient import NotebookClient

import lmexp
from lmexp.errors import LmexpError
from lmexp.execution import computing

SMALL = ("steps=30", "evals=2", "n_hidden=12")
FREE = """
class Free(torch.optim.Optimizer):  # schedule-free SGD, which trains at y and is scored at x
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "k": 0, "training": False})
    def _move(self, training, share):
        for group in self.param_groups:
            for p in group["params"] if group["training"] != training else ():
                if "z" in self.state[p]:
                    p.data.lerp_(self.state[p]["z"], share)
            group["training"] = training
    def train(self): self._move(True, 0.1)
    def eval(self): self._move(False, 1 - 1 / 0.9)
    def step(self):
        for group in self.param_groups:
            assert group["training"]
            group["k"] += 1
            for p in group["params"]:
                z = self.state[p].setdefault("z", p.data.clone())
                share = 0.9 * (1 - 1 / group["k"]) - 1
                p.data.lerp_(z, 1 / group["k"]).add_(p.grad, alpha=group["lr"] * share)
                z.sub_(p.grad, alpha=group["lr"])
"""


def part(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"import torch\nfrom torch.nn import functional as F\n{text}\n")


def optimizer(call, arguments="lr: float = 0.01", more=""):
    part("optimizers/mine.py", f"{more}\ndef optimizer(model, {arguments}):\n    return {call}")


def score(*words):
    train(*SMALL, *words)
    return loaded("runs")[0]["val_nll"]


@pytest.mark.parametrize("model", ["mlp", "lstm"])
def test_files_that_do_what_is_built_in_agree_with_it(model):
    part(
        "losses/plain.py",
        "def loss(logits, targets, model): return F.cross_entropy(logits, targets)",
    )
    part("schedules/down.py", "def schedule(progress): return 1 - progress")
    shared = (f"model={model}", "dropout=0.1", "weight_decay=0.5", "grad_clip=0.5", "warmup=0.1")
    expected = score(*shared, "schedule=linear")
    assert score(*shared, "schedule=down") == pytest.approx(expected, abs=1e-6)
    assert loaded("runs")[0]["engine"] == ("fused" if model == "mlp" else "reference")
    assert score(*shared, "schedule=down", "loss=plain") == pytest.approx(expected, abs=1e-5)
    optimizer("torch.optim.SGD(model.parameters(), lr)", "lr: float = 0.1")
    assert score(*shared, "schedule=down", "optimizer=mine") == pytest.approx(expected, abs=1e-5)
    expected = score(*shared, "optimizer=adamw", "lr=0.01")
    for decay, argument in [("0.3", ""), ("weight_decay", ", weight_decay=0.0")]:  # never twice
        call = f"torch.optim.AdamW(model.parameters(), lr, (0.9, 0.99), weight_decay={decay})"
        optimizer(call, f"lr=0.01{argument}")
        assert score(*shared, "optimizer=mine") == pytest.approx(expected, abs=1e-5)


def test_every_ordinary_optimizer_learns_and_the_slower_engine_is_explained_once():
    kinds = [k for k in torch.optim.__all__ if k[0].isupper()]
    kinds = sorted({*kinds} - {"LBFGS", "Muon", "Optimizer", "SparseAdam"})
    optimizer("getattr(torch.optim, kind)(model.parameters(), lr)", "lr=0.01, kind='SGD'")
    said = train("-m", "optimizer=mine", f"kind={','.join(kinds)}", *SMALL).stderr
    assert said.count("slower reference engine: fused does not support optimizer=mine") == 1
    history = lmexp.load_history().dropna(subset="train_nll").groupby("id").train_nll
    assert len(kinds) == 12 and (history.last() < history.first()).all()


def test_groups_keep_their_own_rates_under_the_schedule():
    groups = "[{'params': [model.C], 'lr': 0.0}, {'params': [model.W_out], 'lr': 2 * lr}]"
    optimizer(f"torch.optim.SGD({groups}, lr)")
    train("optimizer=mine", *SMALL)
    doubled = lmexp.load_model().weights
    optimizer("torch.optim.SGD([model.W_out], lr)")
    train("optimizer=mine", "lr=0.02", *SMALL)
    assert all(np.allclose(doubled[k], w, atol=1e-7) for k, w in lmexp.load_model().weights.items())


@pytest.mark.parametrize(
    "words",
    ["optimizer=muon loss=smoothed schedule=wsd model=transformer", "optimizer=mine average=true"],
)
def test_a_run_resumes_to_the_same_bits_with_nothing_pickled(words, monkeypatch):
    optimizer("Free(model.parameters(), lr)", "lr=0.3", FREE)
    train(*SMALL, *words.split(), "store=whole")
    real = computing.advance

    def stop(runs, stack):
        if runs[0].step >= 16:
            raise LmexpError("stop")
        real(runs, stack)

    with monkeypatch.context() as patch:
        patch.setattr(computing, "advance", stop)
        train(*SMALL, *words.split(), "checkpoint_seconds=1e-9", status=1)
    assert "from its checkpoint" in train(*SMALL, *words.split()).stderr
    for name in ("weights.safetensors", "history.json"):
        ours, whole = (
            next(Path(s).glob(f"results/*/{name}")).read_bytes() for s in ("runs", "whole")
        )
        assert ours == whole
    assert loaded("eval")["nll"] == pytest.approx(loaded("runs")[0]["val_nll"])


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        (
            "optimizers",
            "def optimizer(m, lr=1.0): return torch.optim.LBFGS(m.parameters())",
            "LBFGS",
        ),
        ("optimizers", "def optimizer(m, lr=1.0): return torch.optim.Muon(m.parameters())", "2D"),
        (
            "optimizers",
            "def optimizer(m, lr=1.0): return torch.optim.SparseAdam(m.parameters())",
            "dense",
        ),
        ("optimizers", "def optimizer(m, lr=1.0): return 3", "int is no optimizer"),
        ("optimizers", "def optimizer(m): pass", "an argument named lr"),
        ("optimizers", "def lion(m, lr): pass", "defines no optimizer"),
        ("schedules", "def schedule(progress): return 0.5 - progress", "0 or above"),
        ("schedules", "def schedule(progress): return 1 / progress", "line 3, in schedule"),
        (
            "losses",
            "def loss(x, y): return F.cross_entropy(x, y, reduction='none')",
            "the mean loss",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_training(path, text, message):
    part(f"{path}/mine.py", text)
    said = train(
        f"{path.removesuffix('s').removesuffix('e' * (path == 'losses'))}=mine", status=1
    ).stderr
    assert message in said and f"{path}/mine.py" in said and not Path("runs").exists()


def test_an_unknown_name_lists_the_known_ones_and_says_where_a_file_goes():
    for kind, known, folder in [
        ("optimizer", "muon", "optimizers"),
        ("loss", "smoothed", "losses"),
    ]:
        said = train(f"{kind}=lion", status=1).stderr
        assert known in said and f"{folder}/lion.py" in said


def test_settings_are_swept_shown_and_kept_apart_from_others_of_their_name():
    call = "torch.optim.RMSprop(model.parameters(), lr, eps=eps, momentum=dropout)"
    optimizer(call, "lr=0.01,\n  eps: float = 1e-8,  # Tiny\n  dropout: float = 0.0, unused=1")
    assert re.search(r"optimizer_eps=1e-08 +Tiny", launch(["--help"]).stdout)
    done = train("-m", "optimizer=mine", "optimizer_dropout=0,0.9", "eps=0.02", *SMALL)
    assert (
        "which is optimizer_eps" in done.stderr
        and lmexp.plateau("optimizer_dropout")[0].eps == 0.02
    )
    runs = lmexp.load_runs()
    assert (
        runs.val_nll.nunique() == 2
        and set(runs.dropout) == {0}
        and set(runs.optimizer_eps) == {1e-8}
    )
    assert "0 runs to train" in follow(lmexp.recommend().command).stderr
    assert "not valid" in train("optimizer=mine", "optimizer_eps=x", status=1).stderr
    assert "unused: it has no effect" in train("-m", "optimizer=mine", "unused=1,2", *SMALL).stdout


def test_an_edit_retrains_its_own_runs_and_the_old_version_can_be_named():
    part(
        "losses/mine.py",
        "def loss(x, y): return F.cross_entropy(x, y), {'peak': x.max(), 'one': 1}",
    )
    sweep = ("-m", "loss=mine,cross_entropy", *SMALL)
    train(*sweep)
    old = loaded("show", latest())
    assert (
        set(lmexp.load_history()["loss/one"].dropna()) == {1} and "The loss&#39;s peak" in report()
    )
    edit("losses/mine.py", "return F", "return 2 * F")
    assert "1 run to train, 1 already" in train(*sweep).stderr
    assert "+def loss" in cli("compare", old["id"], latest()).stdout
    assert f"loss=mine@{old['id']}" in old["command"]
    follow(f"{old['command']} force=true")
    assert loaded("runs")[0]["val_nll"] == old["val_nll"]


def test_the_finder_tune_and_another_launcher_take_them():
    optimizer("torch.optim.Adam(model.parameters(), lr)")
    own = ("optimizer=mine", "schedule=wsd", "loss=smoothed", *SMALL)
    train(*own, "lr=auto", "finder.steps=100", "finder.repeats=1", "finder.stop=3")
    assert 0.003 < loaded("runs")[0]["suggested_lr"] < 1
    launch(
        [*own, "data.path=words.txt", "budget=0.01", "data.folds=1", "hydra/launcher=basic"],
        kind="tune",
    )
    assert lmexp.recommend().settings["optimizer"] == "mine"


def test_keywords_stand_beside_strings_and_words_are_a_list():
    def heavy(model, lr: float = 0.05, momentum: float = 0.5):
        return torch.optim.SGD(model.parameters(), lr, momentum)

    train(*SMALL)
    data = {"split_seed": np.array([42, 1])}
    lmexp.run_sweep(*SMALL, words=NAMES, optimizer=["sgd", heavy], data=data, init_scale=None)
    runs = lmexp.load_runs(sweep="latest")
    assert len(runs) == len(lmexp.load_runs()) == 4 and set(runs.lr) == {0.1, 0.05}
    with pytest.raises(LmexpError, match="list of strings"):
        lmexp.run_sweep(words="words.txt")


CELLS = """
import lmexp, torch
from torch import nn
from lmexp.execution import workers
workers.PROCESS_WORTH_SECONDS = 0
WIDTH, TABLE, towns = 4, torch.ones(3), open("words.txt").read().split()
def act(x):
    return torch.tanh(x)
---
class Mine(nn.Module):
    def __init__(self, vocab: int, block_size: int = 2):
        super().__init__()
        self.embedding = nn.Embedding(vocab, WIDTH)
        self.output = nn.Linear(block_size * WIDTH, vocab)
    def forward(self, context):
        return self.output(act(self.embedding(context).flatten(1)))
def sweep(**more):
    lmexp.run_sweep(words=towns, model=[Mine, "mlp"], seed=range(2), steps=20, workers=2, **more)
sweep()
---
WIDTH = 5
sweep()
---
lmexp.recommend()
---
lmexp.run_challenge(words=towns, model=Mine, steps=5, lr=0.1, store="series")
---
def loss(logits, targets):
    return nn.functional.cross_entropy(logits, targets) * TABLE[0]
try:
    sweep(loss=loss)
except lmexp.LmexpError as error:
    print(error)
"""


def test_a_class_from_a_cell_trains_in_a_real_kernel_and_outlives_it():
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS.split("---"))])
    NotebookClient(notebook, timeout=240).execute()
    _, first, again, advice, verdict, refusal = (json.dumps(c.outputs) for c in notebook.cells)
    assert "4 runs to train" in first and "[4/4]" in first and "2 runs to train, 2 already" in again
    assert "Use model=" in advice and "Recommendation(" not in advice and "First: " in verdict
    assert "TABLE, a Tensor from another cell" in refusal
    for run_id in lmexp.load_runs().query("model == 'Mine'").id:
        assert lmexp.load_model(run_id).sample(1)
    cli("export", run_id, "out")
    assert "WIDTH = " in Path("out/model.py").read_text()
