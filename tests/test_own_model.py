"""A user's model file, from the manual's example to the ways in which one can be wrong."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from conftest import LSTM, NAMES, cli, edit, follow, latest, launch, loaded, report, run, train

import lmexp
from lmexp.data.files import BUNDLED
from lmexp.data.sequences import IGNORED, Sequences
from lmexp.data.splits import from_words
from lmexp.package import PACKAGE

PAGE = (PACKAGE.parent / "docs/models.md").read_text("utf-8")
EXAMPLE, COMMANDS, *_ = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
RESIDUAL, SEQUENCE = "models/residual.py", "models/mine.py"


@pytest.fixture(autouse=True)
def models(here):
    Path("models").mkdir()
    Path(RESIDUAL).write_text(EXAMPLE)
    shutil.copy(LSTM, SEQUENCE)
    Path("models/broken.py").write_text("this is not python")


def test_the_manuals_example_gets_what_the_mlp_gets():
    sweep, score = map(shlex.split, COMMANDS.splitlines())
    small = ("steps=20", "evals=1", "eps=0.5")
    done = train(*sweep[3:], *small)
    assert "3 runs to train" in done.stderr and "\nmodel: " in done.stdout
    assert "emma" in cli(*score[1:]).stdout
    assert "3 already" in train(*sweep[3:], *small).stderr
    assert [curve.fixed for curve in lmexp.plateau("model")] == [{"depth": 1}, {"depth": 3}]
    assert lmexp.plateau("depth")[0].ordered
    assert "NLL against depth" in report()
    text = launch(["--help"]).stdout
    assert re.search(r"depth=2 +Residual blocks", text) and "model=broken cannot be used" in text


@pytest.mark.parametrize("name", ["residual", "mine"])
def test_the_finder_and_lr_auto_work_on_it(name):
    finder = ("finder.steps=100", "finder.repeats=1", "finder.start=0.001", "finder.stop=30")
    small = ("steps=40", "evals=1", "emb_dim=4", "n_hidden=16" if name == "mine" else "depth=1")
    train("-m", f"model={name}", "lr=auto,0.01,20", *small, *finder)
    auto, low, high = lmexp.load_runs(sweep="latest").val_nll.fillna(99)
    assert auto < min(low, high) - 0.05


def test_an_edit_retrains_that_model_alone_and_the_old_run_stays_usable():
    sweep = ("-m", "model=residual,mlp,mine", "steps=20", "evals=1")
    train(*sweep)
    old, stored = latest(), loaded("runs")[0]["val_nll"]
    edit(RESIDUAL, "torch.tanh", "torch.relu")
    assert "1 run to train, 2 already" in train(*sweep).stderr
    assert loaded("eval", old)["nll"] == pytest.approx(stored)
    assert "source" in lmexp.compare(old, latest()).differences


def test_reading_a_strangers_store_executes_none_of_it(here, monkeypatch):
    Path("models/guest.py").write_text(f"open('ran', 'w').close()\n{EXAMPLE}")
    train("-m", "model=guest", "depth=1,2", "steps=5")
    Path("models/guest.py").unlink()
    Path("ran").unlink()
    monkeypatch.setenv("XDG_DATA_HOME", str(here / "another user"))
    assert "model=guest@" in cli("recommend").stdout and "no models/guest.py" in report()
    assert "trust_source=true" in follow(loaded("show")["command"], status=1).stderr
    with pytest.raises(lmexp.LmexpError, match=r"no models/guest\.py"):
        cli("sample")
    assert not Path("ran").exists()
    assert cli("sample", "--trust-source").stdout and Path("ran").exists()


FAULTS = {
    "shape": (RESIDUAL, "self.output(x)", "self.output(x).T", r"wrong shape.*logits \[B, vocab\]"),
    "tuple": (
        SEQUENCE,
        "self.output(self.narrow(self.dropout(h)))",
        "None, h",
        "returned a NoneType",
    ),
    "no flag": (SEQUENCE, "sequence = True", "", "sets `sequence = True`"),
    "peeks": (SEQUENCE, "embedding(tokens)", "embedding(tokens.roll(-1, 1))", "can see the token"),
    "pools": (SEQUENCE, "dropout(h))", "dropout(h + h.mean(1, True)))", "can see the token"),
    "rows": (SEQUENCE, "batch_first=True", "batch_first=False", "mixes the rows"),
    "random": (RESIDUAL, "output(x)", "output(torch.dropout(x, 0.5, True))", "each time"),
    "raises": (RESIDUAL, "block(x))", "block(y))", r"NameError.*line 22, in forward\n.*block\(y\)"),
    "syntax": (RESIDUAL, "class Model", "clas Model", "SyntaxError.*line 5"),
    "no model": (RESIDUAL, "class Model", "class Net", "defines no model"),
    "odds": (RESIDUAL, "output(x)", "output(x).softmax(1)", "probabilities, and not logits"),
    "bfloat16": (RESIDUAL, "vocab)\n", "vocab)\n        self.bfloat16()\n", "torch.bfloat16"),
    "complex": (
        RESIDUAL,
        "vocab)\n",
        "vocab)\n        self.z = nn.Buffer(torch.ones(1) * 1j)\n",
        "z as",
    ),
    "extra": (
        RESIDUAL,
        "    def forward",
        "    def get_extra_state(self): return 1\n    def forward",
        "no tensor",
    ),
    "config": (
        RESIDUAL,
        "class Model(nn.Module):\n    def __init__(\n        self,\n        vocab: int,",
        "class GPT(nn.Module):\n    def __init__(\n        self,\n        config,",
        r"defines no model.*GPT's __init__ needs.*self\.inner = GPT\(",
    ),
    "required": (RESIDUAL, "depth: int = 2", "*, depth: int", "depth has no default"),
    "helper": (RESIDUAL, "import torch\n", "import torch, broken\n", r"broken.py, line 1"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_model_is_refused_before_training(fault):
    path, old, new, message = FAULTS[fault]
    edit(path, old, new)
    said = train(f"model={Path(path).stem}", status=1).stderr
    assert re.search(message, said, re.DOTALL), said
    assert path in said
    assert "lmexp/" not in said and "site-packages" not in said and not Path("runs").exists()


def test_its_settings_are_validated():
    assert "depth=deep is not valid" in train("model=residual", "depth=deep", status=1).stderr
    assert "Did you mean depth" in train("model=residual", "dept=1", status=1).stderr
    assert "Unknown setting 'depth'" in train("-m", "model=mlp,mine", "+depth=1", status=1).stderr


def test_an_exception_in_training_fails_that_run_with_the_users_lines():
    edit(RESIDUAL, "        for block in", "        assert not self.training\n        for block in")
    said = train("-m", "model=residual,mlp", status=1).stderr
    assert "line 21, in forward\n    assert not self.training" in said
    assert [row["status"] for row in loaded("runs")] == ["failed", "finished"]


@pytest.mark.parametrize("tokens", [32, 512])
def test_sequence_batches_hold_their_tokens_with_little_padding(tokens):
    data = from_words(BUNDLED.read_text().split(), 42)
    rows = Sequences(data, "train")
    targets = [rows.draw(0, step, tokens)[0].targets for step in range(2000)]
    predicted = sum((batch != IGNORED).sum() for batch in targets)
    assert predicted / len(targets) == pytest.approx(tokens, rel=0.02)
    assert predicted / sum(batch.size for batch in targets) > 0.9
    ends = sum((batch == 0).sum() for batch in targets) / predicted  # long words are not favoured
    assert ends == pytest.approx(len(data.words("train")) / data.size("train"), rel=0.02)


@pytest.mark.parametrize("first_pass", [0, 7])
def test_a_pass_reads_nearly_every_word_once(first_pass):
    data = from_words(BUNDLED.read_text().split(), 42)
    rows, steps = Sequences(data, "train"), round(data.size("train") / 512)
    batches = [rows.draw(1, first_pass * steps + step, 512)[0] for step in range(steps)]
    starts = {start for batch in batches for start in batch.examples[:, 0]}
    assert len(starts) > 0.97 * len(data.words("train"))  # 0.63 with replacement


def test_an_export_scores_alike_without_lmexp():
    edit(SEQUENCE, "vocab: int,", "vocab: int,\n        block_size: int = 4,")
    train("-m", "model=mlp,residual,lstm,mine", "steps=30", "batchnorm=true", "dropout=0.1")
    words, expected = ["Emma", "maximiliana", "x"], []
    for number, run_id in enumerate(lmexp.load_runs(sweep="latest").id):
        cli("export", run_id, f"out{number}")
        expected += [score.log_prob for score in lmexp.load_model(run_id).score(words)]
    with pytest.raises(lmexp.LmexpError, match="exists already"):
        cli("export", run_id, "out0")
    for name in ("runs", "models"):
        shutil.rmtree(name)
    script = f"""if True:
        import runpy, sys
        sys.modules["lmexp"] = None
        loaders = [runpy.run_path(f"out{{n}}/load.py") for n in range(4)]
        print([own["log_prob"](own["load"](), word) for own in loaders for word in {words}])
    """
    assert json.loads(run([sys.executable, "-c", script]).stdout) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("model", ["mlp", "mine"])
def test_init_from_starts_at_a_runs_weights(model, here):
    train(f"model={model}", "n_hidden=8", "evals=1")
    parent, stored = latest(), loaded("runs")[0]["val_nll"]
    start = (f"model={model}", f"init_from={parent[:8]}")
    train(*start, "n_hidden=8", "steps=1", "lr=1e-9", "seed=5")
    (child,) = loaded("runs")
    assert child["init_from"] == parent and child["val_nll"] == pytest.approx(stored)
    said = train(*start, "n_hidden=9", status=1).stderr
    assert "shapes differ" in said and "trained with n_hidden=8" in said
    (here / "words.txt").write_text("\n".join([*NAMES, "zoë"]), "utf-8")
    assert "vocabulary differs" in train(*start, "n_hidden=8", status=1).stderr


@pytest.mark.parametrize("model", ["mlp", "residual"])
def test_grad_clip_saves_a_run_and_the_average_beats_the_last_weights(model):
    train("-m", f"model={model}", "lr=30", "grad_clip=null,0.01", "evals=1")
    assert [row["status"] for row in loaded("runs")] == ["diverged", "finished"]
    train("-m", f"model={model}", "lr=0.4", "schedule=constant", "average=false,true", "evals=2")
    last, averaged = loaded("runs")
    assert averaged["val_nll"] < last["val_nll"] - 0.01
    assert lmexp.load_model(averaged["id"]).nll() == pytest.approx(averaged["val_nll"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return self.output(x)", "return self.output(x), None"),
        ("return self.output(x)", "return type('Out', (), {'logits': self.output(x)})"),
        ("return self.output(x)", "return self.output(x).log_softmax(1)"),
        ("nn.Embedding(vocab, emb_dim)", "nn.Embedding(vocab, emb_dim, sparse=True)"),
        ("    def forward", "    def configure_optimizers(self): pass\n    def forward"),
    ],
)
def test_other_peoples_forms_train_to_the_same_loss(old, new):
    small = ("model=residual", "steps=20", "evals=1", "optimizer=adamw")
    train(*small)
    edit(RESIDUAL, old, new)
    said = train(*small).stderr
    first, second = lmexp.load_runs().val_nll
    assert first == pytest.approx(second, abs=1e-5)
    assert ("It goes in optimizers/NAME.py" in said) == ("configure" in new)


def test_what_a_model_prints_stays_out_of_a_commands_output():
    edit(RESIDUAL, "        x = self.first", "        print('hi')\n        x = self.first")
    edit(RESIDUAL, "import torch\n", "import torch\nprint('hi')\n")
    train("model=residual", "steps=1", "evals=1")
    assert loaded("score", "emma")[0]["nll"] > 0 and len(cli("sample", "-n", 2).stdout.split()) == 2


def test_frozen_parameters_count_towards_size():
    edit(RESIDUAL, "emb_dim, 64)", "emb_dim, 64).requires_grad_(False)")
    train("model=residual", "steps=1", "evals=1")
    assert loaded("runs")[0]["n_params"] == sum(w.size for w in lmexp.load_model().weights.values())
