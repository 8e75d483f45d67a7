"""Recommendations, settle=true and lmexp.tune with real training."""

import random
import re
import time
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import NAMES, cli, follow, latest, launch, loaded, report, train
from optuna.distributions import IntDistribution

import lmexp
from lmexp.search.space import Space
from lmexp.search.tune import Tuning
from lmexp.store.folder import Store
from lmexp.workflows.batches import BatchRunner


def markov_words(order, count=4000):
    """Each context of `order` letters has odds of its own for the next."""
    rng, words = random.Random(0), []
    contexts = map("".join, product(".abcd", repeat=order))
    odds = {context: [rng.random() ** 3 for _ in "abcd"] for context in contexts}
    for _ in range(count):
        word = "." * order
        while len(word) == order or rng.random() > 0.12:
            word += rng.choices("abcd", odds[word[-order:]])[0]
        words.append(word[order:])
    Path("words.txt").write_text("\n".join(words))


CHAIN = ("optimizer=adamw", "schedule=linear", "lr=0.02", "n_hidden=48", "steps=2000", "evals=2")


@pytest.mark.parametrize(("order", "sizes"), [(2, "1,2,3,5"), (3, "1,2,3")])
def test_settle_finds_the_order_of_a_markov_chain_and_goes_on_from_the_store(order, sizes):
    markov_words(order)
    command = (f"block_size={sizes}", "settle=true", *CHAIN, "batch_size=64")
    done, found = train(*command), loaded("recommend")
    assert found["settled"] and found["settings"]["block_size"] == order, done.stdout
    assert "adding seeds" in done.stderr and "at 8,000 steps" in found["reason"]
    assert ("still gaining, so trying 5" in done.stderr) == (order == 3)
    assert cli("recommend").stdout in done.stdout
    runs = len(lmexp.load_runs())
    assert train(*command).stdout == done.stdout and len(lmexp.load_runs()) == runs
    assert "0 runs to train" in follow(found["command"]).stderr and latest() == found["run"]


def test_a_spent_budget_gives_an_unsettled_answer_and_the_next_command_goes_on():
    markov_words(2)
    command = ("-m", "block_size=1,2,3", "settle=true", *CHAIN)
    assert "budget of 0.001 s ran out" in train(*command, "budget=0.001").stdout
    assert not lmexp.recommend().settled
    train(*command, "hydra/launcher=basic")
    assert lmexp.recommend().settled and len(Store("runs").sweeps()) == 1


def test_settle_turns_to_folds_on_a_short_list(here):
    (here / "words.txt").write_text("\n".join(NAMES[::4]))
    done = train(
        "-m", "activation=relu,gelu", "block_size=2,4", "settle=true", "n_hidden=30", "evals=1"
    )
    found = lmexp.recommend()
    assert "cross-validating over 5 folds" in done.stderr and "over 5 folds" in found.summary
    assert found.settings["data.folds"] == 1 and "data.folds" not in found.command
    assert "over 5 folds" in report()


def test_a_three_key_grid_ends_in_one_answer_with_a_line_for_each_key():
    done = train("-m", "block_size=1,2,3", "emb_dim=2,4,8", "n_hidden=4,16,32", "evals=1")
    assert done.stdout.count("Use ") == 1 and len(done.stdout.splitlines()) <= 30
    assert [line.partition(":")[0] for line in lmexp.recommend().keys] == [
        "block_size",
        "emb_dim",
        "n_hidden",
    ]


def test_a_rate_that_diverges_on_some_seeds_does_not_win():
    train(
        "-m",
        "lr=0.002,1.8",
        "activation=relu",
        "steps=300",
        "seed=range(5)",
        "evals=1",
        "data.path=null",
    )
    runs = lmexp.load_runs().query("lr == 1.8 and status == 'finished'")
    assert 0 < len(runs) < 5 and runs.val_nll.min() == lmexp.load_runs().val_nll.min()
    (curve,), found = lmexp.plateau("lr"), lmexp.recommend()
    assert curve.winner == found.settings["lr"] == 0.002 and not curve.provisional
    assert f"1.8 diverged on {5 - len(runs)} of 5 seeds" in found.keys[0]
    assert "one seed" not in curve.summary


def test_null_can_win():
    train(
        "-m",
        "n_layers=3",
        "n_hidden=30",
        "init_scale=0.02,null,2",
        "steps=600",
        "seed=0,1,2",
        "evals=1",
    )
    assert "init_scale=null wins" in lmexp.plateau("init_scale")[0].summary
    assert lmexp.recommend().summary.startswith("Use init_scale=null")


def test_it_says_when_larger_hurts():
    done = train(
        "-m",
        "n_layers=1,32",
        "n_hidden=16",
        "activation=relu",
        "seed=0,1,2",
        "steps=500",
        "evals=1",
    )
    assert "larger hurts: 32 is worse" in done.stdout
    assert "Larger hurts: 32 is worse" in lmexp.plateau("n_layers")[0].summary


def test_keys_that_move_together_share_the_credit():
    done = train("-m", "emb_dim=2,8", "n_hidden=${emb_dim}")
    assert "emb_dim, with n_hidden moving too" in done.stdout
    (curve,) = lmexp.plateau("emb_dim")
    assert "n_hidden moved with emb_dim" in curve.summary
    assert "n_hidden moved with emb_dim" in report()
    follow(f"{curve.settle} eps=0.5 evals=1")
    runs = lmexp.load_runs(sweep="latest")
    assert len(runs) >= 6 and runs.n_hidden.equals(runs.emb_dim)


def test_presets_are_compared_as_choices():
    done = train("-m", "experiment=tiny,quick", "steps=100", "evals=1")
    assert "Use experiment=quick" in done.stdout and "experiment: tiny is worse" in done.stdout
    assert lmexp.plateau("experiment")[0].winner == "quick"
    assert lmexp.recommend().command.startswith("python -m lmexp.train experiment=quick steps=100")


def test_a_gain_near_eps_is_a_close_call(stored):
    means = lmexp.load_runs().groupby("block_size").val_nll.mean()
    summary = lmexp.recommend(eps=(means[1] - means.min()) * 1.2).summary
    assert (
        summary.startswith("Use block_size=1") and "close call between block_size=1 and" in summary
    )


def test_overfitting_is_said_first_and_its_command_helps(here):
    (here / "words.txt").write_text("\n".join(NAMES[::10]))
    done = train("-m", "n_hidden=50,100", "steps=4000", "seed=0,1", "settle=true")
    warning, command = done.stdout.strip().splitlines()[:2]
    worst = lmexp.load_runs().eval("gap = val_nll - best_val_nll").sort_values("gap").iloc[-1]
    assert "overfits" in warning and f"at step {worst.best_step:,.0f}" in warning
    before = lmexp.recommend()
    assert not before.settled and "overfit" in before.reason and "lmexp.tune" in done.stdout
    assert "overfits" not in follow(command.replace("settle=true", "")).stdout
    assert lmexp.recommend().val_nll < before.val_nll - 0.1


def test_early_stopping_never_looks_at_the_validation_words(here):
    (here / "words.txt").write_text("\n".join(words := NAMES[::10]))
    train("early_stop=true", "steps=3000")
    first = lmexp.load_model()
    assert first.nll() == pytest.approx(loaded("runs")[0]["val_nll"])
    held_out = set(first.data.words("val")) - set(first.data.words("train"))
    (here / "words.txt").write_text("\n".join(w[::-1] if w in held_out else w for w in words))
    train("early_stop=true", "steps=3000")
    second = lmexp.load_model()
    assert second.id != first.id and (second.weights["W1"] == first.weights["W1"]).all()
    assert "weights of step" in cli("runs").stdout


def test_folds_score_every_word_but_the_test_words_once():
    train()
    plain = lmexp.load_model().data
    train("data.folds=4")
    folds = lmexp.load_model().data.folds
    scored = sorted(word for fold in folds for word in fold.words("val"))
    assert scored == sorted(plain.words("train") + plain.words("val"))
    for fold in folds:
        assert sorted(fold.words("train") + fold.words("val")) == scored
        assert fold.words("test") == plain.words("test")
    assert "first fold" in cli("eval").stderr


def test_the_data_sweep_says_whether_more_words_would_help():
    done = train("-m", "+sweep=data", "steps=6000", "evals=1", "n_hidden=50", "data.fraction=0.1,1")
    assert "More words would help: going from 10% to 100%" in done.stdout
    markov_words(1)
    assert "would add little" in train("-m", "+sweep=data", *CHAIN, "block_size=1").stdout


def test_tune_holds_what_is_given_searches_the_rest_and_ends_with_a_model(here):
    (here / "words.txt").write_text("\n".join(NAMES[::10]))
    given = ["data.path=words.txt", "budget=600", "emb_dim=6", "steps=150", "block_size=2"]
    given += [
        "n_hidden=range(8,12)",
        "dropout=0,0.9",
        "emb_dropout=0",
        "weight_decay=0.1",
        "lr=0.01",
    ]
    done, found = launch(given, kind="tune"), loaded("recommend")
    runs, stages = lmexp.load_runs(sweep="latest").set_index("id"), Store("runs").sweep().stages
    assert len(runs) == len(lmexp.load_runs()) and set(runs.emb_dim) == {6}
    assert set(runs.n_hidden) <= {8, 9, 10, 11} and set(runs.dropout) == {0, 0.9}
    trials, finals = runs.loc[stages["grid"]], runs.loc[stages["final"]]
    assert trials["data.folds"].min() > 1 and not set(trials.seed) & set(finals.seed)
    assert [found["run"]] == stages["model"] == [lmexp.load_model().id]
    assert found["keys"][0].startswith("What mattered") and "range: dropout (" in found["keys"][0]
    assert all(text in done.stdout for text in ("n-gram", "Samples: ", found["command"]))
    assert launch(given, kind="tune").stdout == done.stdout and len(lmexp.load_runs()) == len(runs)
    page, counting = report(), re.search(r"This model \w+ the n-gram by .*", done.stdout)
    assert "Loss against training compute" in page and counting[0] in page
    assert "0 runs to train" in follow(found["command"]).stderr


def test_tune_gives_a_long_lists_finalists_more_steps_and_works_on_other_families(monkeypatch):
    monkeypatch.setattr(Tuning, "_elapsed", lambda self: self._estimated / self.workers)  # no clock
    monkeypatch.setattr(BatchRunner, "check_budget", lambda self: None)
    given = ["budget=2", "workers=2", "n_hidden=8,16", "n_layers=1", "emb_dim=4", "block_size=2"]
    first = launch(given, kind="tune")
    monkeypatch.setattr(Tuning, "_elapsed", lambda self: 0)
    assert launch(given, kind="tune").stdout == first.stdout
    runs, stages = lmexp.load_runs().set_index("id"), Store("runs").sweep().stages
    flops = [runs.flops[stages[stage]].mean() for stage in ("grid", "longer", "final")]
    assert flops[0] < flops[1] / 3 and flops[0] < flops[2] / 3
    monkeypatch.setattr(Tuning, "_elapsed", lambda self: 1)
    launch(
        ["model=lstm", "data.path=words.txt", "budget=0.01", "steps=5", "n_hidden=4"], kind="tune"
    )
    assert loaded("recommend")["settings"]["model"] == "lstm"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("seed=0,1", "one value of seed"),
        ("dropout=interval(0,1.5)", "dropout=1.5 is not valid"),
        ("lr=interval(1,0.1)", "no range to search"),
        ("n_hiden=3", "Did you mean n_hidden"),
        ("task=lr_find", "Remove task=lr_find"),
    ],
)
def test_tune_explains_bad_input_before_anything_is_written(argument, message):
    assert message in launch([argument, "data.path=words.txt"], 1, kind="tune").stderr
    assert not Path("runs").exists()


def test_slow_first_trials_do_not_end_the_search():
    space = {"steps": IntDistribution(100, 900), "n_hidden": IntDistribution(8, 64)}
    search = Tuning(
        Space(space, {}, 3, 10, 0, lambda _: 1e-4), 60, 2, time.monotonic(), dict
    ).search()
    first = [
        SimpleNamespace(id=i, trained=True, val_nll=2.0 + i, seconds=5.0, number=lambda _: 500)
        for i, _ in enumerate(next(search).wanted)
    ]
    assert search.send(first).stage == "grid"
