"""Whatever can change a result changes its id, and a printed command gives its printed loss."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import NAMES, cli, edit, editable_copy, follow, latest, loaded, run, train

import lmexp
from lmexp.data import windows
from lmexp.parts import installed

MODEL = """\
import torch
from torch import nn
{top}

class Model(nn.Module):
    def __init__(self, vocab: int, block_size: int = 2, width: int = 8):
        super().__init__()
        self.embedding = nn.Embedding(vocab, width)
        self.output = nn.Linear(block_size * width, vocab)
        {init}

    def forward(self, context):
        {first}
        return self.output({act}(self.embedding(context).flatten(1)))
"""
QUICK = ("steps=20", "evals=1")


def model(name="mine", top="", init="", first="", act="torch.tanh"):
    save(f"models/{name}.py", MODEL.format(top=top, init=init, first=first, act=act))


def save(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def trained(*words):
    train(*words, *QUICK)
    return loaded("show", latest())


HELPERS = {
    "beside it": ("models/act.py", {"top": "from act import f"}),
    "sys.path": ("lib/act.py", {"top": "import sys; sys.path.append('lib'); from act import f"}),
    "PYTHONPATH": ("elsewhere/act.py", {"top": "from act import f"}),
    "nested": ("lib/deep/act.py", {"top": "import lib.deep.act; f = lib.deep.act.f"}),
    "relative": ("models/act.py", {"top": "from . import act; f = act.f"}),
    "in forward": ("lib/act.py", {"first": "from lib.act import f"}),
}


@pytest.mark.parametrize("way", HELPERS)
def test_an_edit_to_an_imported_file_retrains_and_the_old_run_keeps_its_own(way, monkeypatch):
    path, lines = HELPERS[way]
    monkeypatch.syspath_prepend(Path("elsewhere").absolute())
    save(path, "import torch\nf = torch.tanh\n")
    model(act="f", **lines)
    old = trained("model=mine")
    edit(path, "tanh", "relu")
    new = trained("model=mine")
    assert new["val_nll"] != old["val_nll"] and new["source"] != old["source"]
    assert "-f = torch.tanh\n+f = torch.relu" in cli("compare", old["id"], new["id"]).stdout
    assert "0 runs to train" in follow(old["command"]).stderr and latest() == old["id"]
    follow(old["command"] + " force=true")
    assert loaded("show", old["id"])["val_nll"] == old["val_nll"]
    assert loaded("eval", old["id"])["nll"] == pytest.approx(old["val_nll"])


def test_an_export_holds_the_imported_files_even_one_named_model():
    save("models/model.py", "from lib import act\nf = act.f")
    save("lib/act.py", "import torch\nf = torch.tanh")
    model(top="from model import f", act="f")
    trained("model=mine")
    cli("export", latest(), "out")
    expected = lmexp.load_model().score("emma")[0].log_prob
    for folder in ("models", "lib"):
        shutil.rmtree(folder)
    assert float(run([sys.executable, "out/load.py", "emma"]).stdout.split()[1]) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize(
    "lines",
    [
        {"top": "import numpy; TABLE = numpy.load('table.npy')"},
        {"top": "import numpy", "init": "self.table = numpy.load(f'table.npy')"},
        {"top": "import importlib, sys; sys.path.append('lib'); importlib.import_module('late')"},
        {"top": "from safetensors.torch import load_file"},
    ],
)
def test_a_model_that_reads_a_file_is_refused(lines):
    np.save("table.npy", np.ones(3))
    save("lib/late.py", "")
    model(**lines)
    assert "cannot keep a data file" in train("model=mine", status=1).stderr


def test_a_package_counts_by_its_version_and_a_variable_by_its_value(monkeypatch):
    model(top="import os, yaml", init="self.unused = os.environ.get('LMEXP_TRIAL')")
    first = trained("model=mine")
    ids = {first["id"]}
    monkeypatch.setenv("LMEXP_TRIAL", "1")
    assert "$LMEXP_TRIAL is not as run" in follow(first["command"], status=1).stderr
    ids.add(trained("model=mine")["id"])
    real = installed.installed_version
    assert real("yaml") == sys.modules["yaml"].__version__
    monkeypatch.setattr(installed, "installed_version", lambda n: "9" if n == "yaml" else real(n))
    assert len(ids | {trained("model=mine")["id"]}) == 3


def test_comments_docstrings_and_layout_retrain_nothing():
    save("models/act.py", "import torch\nf = torch.tanh\n")
    model(top="from act import f", act="f")
    first = trained("model=mine")["id"]
    edit("models/act.py", "f = torch.tanh", '"""Why."""\n\nf = (\n  torch.tanh  # smooth\n)')
    edit("models/mine.py", "    def __init__", '    """Mine."""\n    def __init__')
    assert trained("model=mine")["id"] == first
    edit("models/mine.py", "width: int = 8", "width: int = 8.0")
    assert trained("model=mine")["id"] != first


def test_the_id_is_that_of_the_code_in_memory():
    editable_copy()
    script = """if True:
        import pathlib, lmexp
        def sweep():
            lmexp.run_sweep("data.path=words.txt", "steps=5", "engine=reference")
            return lmexp.load_runs(sweep="latest").id[0]
        def edit(path, old, new):
            file = pathlib.Path("lmexp", path)
            assert old in file.read_text()
            file.write_text(file.read_text().replace(old, new))
        first = sweep()
        edit("models/mlp/family.py", "deviation=0.01", "deviation=0.5")
        edit("data/clutter.py", "SAMPLE = 2000", "SAMPLE = 2001")
        edit("training/loop.py", "import numpy as np", "import numpy as np  # arrays")
        assert sweep() == first
        import importlib
        importlib.reload(importlib.import_module("lmexp.models.mlp.family"))
        from lmexp.execution.identity import MLP_CODE
        from lmexp.package import outdated
        assert not outdated(*MLP_CODE)
    """
    said = run([sys.executable, "-c", script]).stdout
    assert re.findall(r"edit to \S+/(\S+) counts only once", said) == ["family.py"]


def test_a_model_leaves_nothing_behind_and_all_its_draws_follow_the_seed():
    model()
    model("double", top="torch.set_default_dtype(torch.float64)")
    draws = "self.output.bias.data += numpy.random.rand() * torch.rand(vocab) * random.random()"
    shared = "import numpy, random; RNG = numpy.random.default_rng(0)"
    model("lucky", top=shared, init=f"{draws} * RNG.random()")
    train("-m", "model=double,mine,lucky", "seed=1,0", "workers=1", *QUICK)
    together = lmexp.load_runs().query("seed == 0").set_index("model").val_nll
    assert torch.get_default_dtype() == torch.float32
    for name in ("mine", "lucky"):
        train(f"model={name}", "store=alone", *QUICK)
        assert lmexp.load_runs("alone", sweep="latest").val_nll[0] == together[name]


def test_a_printed_command_follows_a_renamed_list_and_refuses_other_words():
    first = trained()
    Path("words.txt").rename("moved.txt")
    Path("words.txt").write_text("\n".join(NAMES[::2]))
    assert "no longer give the words" in follow(first["command"], status=1).stderr
    assert trained("data.path=moved.txt")["id"] == first["id"]
    assert "data.path=moved.txt" in loaded("show", first["id"])["command"]
    assert "0 runs to train" in follow(first["command"]).stderr


def test_a_deleted_copy_harms_nothing_and_any_moved_file_can_be_named():
    Path("val.txt").write_text("ann\nbo")
    first = trained("data.val_path=val.txt")
    shutil.copy("words.txt", "copy.txt")
    trained("data.path=copy.txt", "data.val_path=val.txt")
    Path("copy.txt").unlink()
    assert loaded("eval")["nll"] == pytest.approx(first["val_nll"])
    Path("val.txt").rename("v.txt")
    with pytest.raises(lmexp.LmexpError, match=r"val\.txt has moved"):
        cli("eval")
    assert loaded("eval", "--data", "v.txt")["nll"] == pytest.approx(first["val_nll"])
    Path("words.txt").rename("w.txt")
    assert lmexp.load_model(data=["v.txt", "w.txt"]).nll() == pytest.approx(first["val_nll"])


def test_versions_train_side_by_side_and_no_table_folds_them(here, monkeypatch):
    model()
    old = trained("model=mine")
    model(act="torch.relu")
    done = train("-m", f"model=mine@{old['id'][:6]},mine", *QUICK)
    assert "1 run to train, 1 already" in done.stderr and f"mine@{old['id'][:6]}" in done.stdout
    new = loaded("runs")[1]
    for form in ("latex", "markdown", "table", "csv"):
        table = cli("runs", "--all", "--format", form).stdout
        assert old["source"] in table and new["source"] in table and "±" not in table
    assert lmexp.compare(old["id"], new["id"]).differences["source"] == (
        old["source"],
        new["source"],
    )

    shutil.copytree("runs", "theirs/runs", ignore=shutil.ignore_patterns("sweeps"))
    shutil.copy("words.txt", "theirs")
    monkeypatch.chdir("theirs")
    monkeypatch.setenv("XDG_DATA_HOME", str(here / "another user"))
    follow(f"{old['command']} trust_source=true force=true")
    assert loaded("runs")[0]["val_nll"] == old["val_nll"]


def test_run_sweep_takes_its_store_and_plateau_its_eps_from_the_overrides():
    lmexp.run_sweep("store=c", "data.path=words.txt", "n_hidden=4,8", "eps=0.03", *QUICK)
    assert lmexp.plateau("n_hidden", store="c")[0].eps == 0.03 and not Path("runs").exists()


@pytest.mark.parametrize("stop", ["false", "true"])
def test_the_seeds_of_a_text_share_its_windows(stop):
    before = windows._windows.cache_info().misses
    train("-m", "data.kind=text", "seed=range(6)", f"early_stop={stop}", "steps=2")
    assert windows._windows.cache_info().misses - before <= 8  # with the parity check's own


def test_a_run_of_a_bundled_model_keeps_it_when_a_file_hides_it():
    first = trained("model=wavenet", "n_hidden=4")
    model("wavenet")
    assert "0 runs to train" in follow(loaded("show", first["id"])["command"]).stderr
