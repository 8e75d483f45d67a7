"""The `lmexp` command and the Python functions, on stored runs."""

import csv
import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import NAMES, cli, lmexp_process, run, train

import lmexp
from lmexp import LmexpError
from lmexp.analysis import scoring

VERSION_1 = Path(__file__).with_name("store_v1")


def loaded(*arguments):
    return json.loads(cli(*arguments, "--format", "json").stdout)


@pytest.fixture
def stored(swept):
    shutil.copytree(swept[0], "runs")


def test_runs_in_each_format(stored):
    rows = loaded("runs")
    fields = {"id", "status", "block_size", "data.path", "engine", "n_params", "seconds"}
    assert fields | {"train_nll", "val_nll", "suggested_lr"} < rows[0].keys()
    assert not [key for key in rows[0] if "test" in key]
    table = list(csv.DictReader(cli("runs", "--format", "csv").stdout.splitlines()))
    assert [float(row["val_nll"]) for row in table] == [row["val_nll"] for row in rows]
    assert all(row["id"] in cli("runs", "--all").stdout for row in rows)
    final = lmexp.load_history().groupby("id").val_nll.last()
    assert final.to_dict() == {row["id"]: row["val_nll"] for row in rows}


def test_runs_shows_a_final_model_that_is_worse_than_its_best(here):
    (here / "=few.txt").write_text("\n".join(NAMES[:60]))
    assert "too small to trust" in train("data.path==few.txt", "steps=3000").stderr
    assert "worse than its best" in cli("runs").stdout
    assert ",'=few.txt," in cli("runs", "--format", "csv").stdout


def test_sampling_is_repeatable_and_obeys_its_options(stored):
    def words(*options):
        return cli("sample", "-n", 300, *options).stdout.splitlines()

    assert words("--seed", 0) == words("--seed", 0) != words("--seed", 1)
    assert all(w.startswith("em") and len(w) <= 5 for w in words("--prefix=Em", "--max-length=5"))
    cautious = ("--seed", 0, "--temperature", 0.6)
    novel = words(*cautious, "--novel")
    assert len(novel) == 300 and not set(novel) & set(NAMES) and set(words(*cautious)) & set(NAMES)


def test_eval_agrees_with_training_and_its_parts_add_up(stored):
    scores = loaded("eval", "--mix-ngram")
    assert scores["nll"] == pytest.approx(lmexp.load_runs().val_nll.min())
    for parts in ([scores["seen"], scores["unseen"]], scores["by_position"]):
        total = sum(part["nll"] * part["examples"] for part in parts if part["examples"])
        assert total / scores["examples"] == pytest.approx(scores["nll"])
    assert scores["mixed_nll"] < scores["nll"]
    assert scores["ngram_nll"] == pytest.approx(lmexp.load_audit()["baselines"]["ngram"])
    assert loaded("eval", "--split", "test")["nll"] != scores["nll"]
    assert "n-gram alone" in cli("eval", "--mix-ngram").stdout


def test_the_mixtures_weight_is_not_fitted_on_the_words_it_scores(stored, monkeypatch):
    """The network is perfect on one half and hopeless on the other, so an honest fit loses."""
    model = lmexp.load_model()
    odd = model.data.val_word % 2
    monkeypatch.setattr(model, "example_nll", lambda split: np.where(odd, 0.0, 50.0))
    scores = scoring.evaluate(model, "val", mix=True)
    assert scores["mixed_nll"] > scores["ngram_nll"] + 10


def test_a_run_samples_without_its_data_and_says_when_eval_needs_it(here):
    train()
    (here / "words.txt").rename("moved.txt")
    assert len(lmexp.load_model().sample(3)) == 3
    assert "has moved" in lmexp_process("eval", status=1).stderr
    assert loaded("eval", "--data", "moved.txt")["nll"] > 0
    (here / "words.txt").write_text("\n".join(NAMES[1:]))
    with pytest.raises(LmexpError, match="has changed"):
        cli("eval")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sample --prefix aß", "'ß'"),
        ("sample --temperature nan", "temperature"),
        ("sample zzz", "No run 'zzz'"),
        ("plateau emb_dim", "does not vary emb_dim. It varies block_size"),
        ("plateau block_size --eps 0", "eps=0"),
        ("runs --sweep nope", "No sweep 'nope'"),
        ("report --store nowhere", "No sweeps"),
        ("report --out runs", "Cannot write"),
    ],
)
def test_bad_input_names_its_cause(stored, arguments, message):
    with pytest.raises(LmexpError, match=message):
        cli(*arguments.split())


def test_plateau_as_json_and_from_python(stored):
    (curve,) = loaded("plateau", "block_size", "--eps", 0.5)
    assert (curve["key"], curve["plateau"]) == ("block_size", 1)
    assert [point["verdict"] for point in curve["values"]] == ["enough", "enough", "undecided"]
    first, means = curve["values"][0], lmexp.load_runs().groupby("block_size").val_nll.mean()
    assert first["gain"] == pytest.approx(means[1] - means[[2, 3]].min(), abs=1e-6)
    assert first["gain_low"] < first["gain"] < first["gain_high"]
    assert lmexp.plateau("block_size", eps=0.5)[0].as_dict() == curve
    assert "still improving" in cli("plateau", "block_size", "--eps", 0.001).stdout


def test_one_seed_is_provisional_and_its_command_settles_that():
    assert "Provisional" in train("-m", "n_hidden=4,50").stdout
    (curve,) = lmexp.plateau("n_hidden")
    assert "4 runs to train" in run([sys.executable, *shlex.split(curve.settle)[1:]]).stderr
    assert curve.provisional and not lmexp.plateau("n_hidden")[0].provisional


def test_rates_are_tuned_troubles_named_and_splits_never_pooled():
    grid = ("activation=tanh,relu", "lr=0.001,0.1,1e9", "data.split_seed=1,2", "seed=0,1")
    train("-m", *grid, "n_hidden=20")
    curves = lmexp.plateau("activation")
    assert [curve.fixed for curve in curves] == [{"data.split_seed": 1}, {"data.split_seed": 2}]
    assert all(point.tuned == [{"lr": 0.1}] for point in curves[0].values)
    assert curves[0].warnings[0].startswith("Diverged: activation=tanh lr=1000000000.0")
    with pytest.raises(LmexpError, match="different data or splits"):
        lmexp.plateau("data.split_seed")
    train("-m", "n_hidden=10,20", "lr=0.001,0.1")
    assert "grid's edge (lr=0.1" in lmexp.plateau("n_hidden")[0].warnings[0]


def test_a_version_1_store_opens_whole():
    runs = lmexp.load_runs(VERSION_1, sweep="latest")
    assert runs.status.value_counts().to_dict() == {"finished": 2, "diverged": 2, "failed": 2}
    good = runs[runs.status == "finished"].set_index("id")
    assert (
        lmexp.load_history(VERSION_1).groupby("id").val_nll.last()[good.index].equals(good.val_nll)
    )
    for run_id, nll in good.val_nll.items():
        assert lmexp.load_model(run_id, VERSION_1).nll() == pytest.approx(nll)
    (curve,) = lmexp.plateau("block_size", store=VERSION_1)
    assert [point.val_nll for point in curve.values] == pytest.approx(good.val_nll.tolist())
    assert lmexp.load_audit(store=VERSION_1)["words"] == 32_469


def test_a_newer_store_is_refused_by_name():
    shutil.copytree(VERSION_1, "runs")
    Path("runs/store.json").write_text('{"format": 2}')
    for done in (lmexp_process("runs", status=1), train(status=1)):
        assert "format version 2" in done.stderr and "Upgrade lmexp" in done.stderr


def test_the_command_starts_without_the_slow_libraries():
    script = "import sys, lmexp.cli, lmexp.launch.plugins; print(*sys.modules)"
    modules = set(run([sys.executable, "-c", script]).stdout.split())
    assert "typer" in modules and not modules & {"torch", "wandb", "pandas", "seaborn", "numba"}
