"""The `lmexp` command and the Python functions, on stored runs."""

import csv
import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import NAMES, cli, latest, launch, lmexp_process, loaded, run, train

import lmexp
from lmexp import LmexpError


def test_runs_in_each_format(stored):
    rows = loaded("runs")
    fields = {"id", "status", "block_size", "data.path", "engine", "n_params", "seconds"}
    assert fields | {"train_nll", "val_nll", "suggested_lr"} < rows[0].keys()
    assert not [key for key in rows[0] if "test_nll" in key]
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
    scores = lmexp.evaluate(model, mix_ngram=True)
    assert scores["mixed_nll"] > scores["ngram_nll"] + 10


def test_a_run_samples_without_its_data_and_says_when_eval_needs_it(here):
    train("n_layers=3", "n_hidden=256", "batch_size=256", "engine=fused")
    (here / "words.txt").rename("moved.txt")
    assert len(cli("sample", "-n", 3).stdout.split()) == 3 and loaded("score", "ann")[0]["nll"] > 0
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
        ("recommend --eps -1", "eps=-1"),
        ("compare latest zzz", "No run or sweep 'zzz'"),
        ("score", "nothing to score"),
        ("score --file nowhere", "Cannot read nowhere"),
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
    assert "Scope: block_size" in cli("plateau", "block_size").stdout


def test_one_seed_is_provisional_and_its_command_settles_that():
    assert "Not settled: " in train("-m", "n_hidden=4,50").stdout
    (curve,) = lmexp.plateau("n_hidden")
    assert "adding seeds" in launch([*shlex.split(curve.settle)[3:], "evals=1"]).stderr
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
    assert "values tried (lr=0.1" in lmexp.plateau("n_hidden")[0].warnings[0]


def test_scores_add_up_to_the_validation_nll_and_name_what_cannot_be_read(stored):
    model = lmexp.load_model()
    Path("val.txt").write_text(
        "\ufeff" + "\r\n".join(model.data.words("val")) + "\r\n\r\n", "utf-8"
    )
    done = cli("score", "Zoë", "--file", "val.txt", "--format", "json")
    unread, *scores = json.loads(done.stdout)
    assert unread["log_prob"] is None and "'Zoë' has 'ë'" in done.stderr
    total = sum(score["log_prob"] for score in scores) / sum(len(s["tokens"]) for s in scores)
    assert -total == pytest.approx(lmexp.load_runs().val_nll.min())

    (ann,) = model.score("Ann")
    assert [token.token for token in ann.tokens] == ["a", "n", "n", ""]
    assert ann.nll == -ann.log_prob / 4 and "(end)" in cli("score", "Ann").stdout
    for i, token in enumerate(ann.tokens):
        odds = model.next_probs("ann"[:i])
        assert sum(odds.values()) == pytest.approx(1)
        assert np.log(odds[token.token]) == pytest.approx(token.log_prob, abs=1e-5)


def test_an_ensemble_averages_probabilities_and_needs_the_same_data(stored):
    ids = lmexp.load_runs(sweep="latest").id[-3:].tolist()
    each = [np.exp(-lmexp.load_model(run_id).example_nll()) for run_id in ids]
    scores = loaded("eval", *ids, "--mix-ngram")
    assert scores["nll"] == pytest.approx(-np.log(np.mean(each, 0)).mean())
    assert scores["mixed_nll"] < scores["nll"] < min(scores["members"].values())
    assert "ensemble" in cli("eval", *ids).stdout
    train("data.split_seed=1")
    with pytest.raises(LmexpError, match="different words, tokens or splits"):
        cli("eval", ids[0], latest())


def test_sample_counts_its_copies(stored):
    done = cli("sample", "-n", 400, "--seed", 0, "--temperature", 0.6)
    copies = sum(word in NAMES for word in done.stdout.split())
    assert copies and f"Copies from the list: {copies} of 400" in done.stderr


def test_the_best_run_is_never_picked_across_word_lists(here):
    (here / "easy.txt").write_text("ab\n" * 100)
    train("-m", "data.path=words.txt,easy.txt", "n_hidden=4,20")
    runs, done = lmexp.load_runs().set_index("id"), cli("eval", "--format", "json")
    assert runs["data.path"][json.loads(done.stdout)["id"]] == "words.txt"
    assert runs.val_nll.idxmin() in done.stderr and "cannot be compared" in done.stderr
    with pytest.raises(LmexpError, match=r"different data: data\.path is words\.txt in one"):
        cli("compare", runs.val_nll.idxmax(), runs.val_nll.idxmin())


def test_compare_gives_the_differences_the_gain_and_the_words(stored):
    runs = lmexp.load_runs(sweep="latest")
    a, b = runs.iloc[0], runs.iloc[-1]
    found = loaded("compare", a.id[:8], b.id)
    assert found["differences"] == {"block_size": [1, 3], "seed": [0, 2]}
    assert found["gain_low"] < found["gain"] == pytest.approx(a.val_nll - b.val_nll, abs=1e-6)
    word, lead = next(iter(found["b_better"].items()))
    (ours,), (theirs,) = (lmexp.load_model(run.id).score(word) for run in (a, b))
    assert lead == pytest.approx(theirs.log_prob - ours.log_prob, abs=1e-4) and lead > 0
    assert "B is better" in cli("compare", a.id, b.id).stdout

    train("-m", "model=lstm", "n_hidden=8", "seed=0,1", "steps=20")
    sweeps = lmexp.compare("block_size", "latest")
    assert (len(sweeps.a), len(sweeps.b)) == (3, 2) and sweeps.gain_high < 0
    assert {"model", "source", "steps"} < sweeps.differences.keys()


def test_using_a_model_leaves_the_callers_torch_as_it_was(stored):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    torch.set_num_threads(3)
    try:
        lmexp.load_model().sample()
        train("model=lstm", "n_hidden=4", "steps=2", "dropout=0.1")
        lmexp.load_model().score("ann")
        assert torch.get_num_threads() == 3 and torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_num_threads(threads)


def test_the_command_starts_without_the_slow_libraries():
    script = "import sys, lmexp.cli, lmexp.launch.plugins; print(*sys.modules)"
    modules = set(run([sys.executable, "-c", script]).stdout.split())
    assert "typer" in modules and not modules & {"torch", "wandb", "pandas", "seaborn", "numba"}
