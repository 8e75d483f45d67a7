"""A command trains the very values that it was given, in whichever way they are written."""

from pathlib import Path

import pytest
from conftest import launch, train
from test_staleness import model

import lmexp
from lmexp.errors import LmexpError
from lmexp.launch.app import compose_spec
from lmexp.store import Store

DOWN = "sort(range(10,40,12),reverse=true)"


def sweep_file(*axes, top=""):
    Path("sweeps").mkdir()
    lines = "".join(f"      {axis}\n" for axis in axes)
    Path("sweeps/mine.yaml").write_text(f"{top}\nhydra:\n  sweeper:\n    params:\n{lines}")


def in_order(key):
    store = Store("runs")
    return [store.run(run_id).settings[key] for run_id in store.sweep().stages["grid"]]


@pytest.mark.parametrize(
    ("word", "key", "values"),
    [
        (f"n_hidden={DOWN}", "n_hidden", [34, 22, 10]),
        ("+sweep=mine", "n_hidden", [34, 22, 10]),
        ("n_hidden=sort(sweep=range(34,9,-12))", "n_hidden", [10, 22, 34]),
        ("dropout=sort(range(0.1,0.35,0.1),reverse=true)", "dropout", [0.3, 0.2, 0.1]),
        ("dropout=sort(range(0.1,0.4,0.1),reverse=true)", "dropout", [0.3, 0.2, 0.1]),
    ],
)
def test_a_sorted_range_keeps_its_values(word, key, values):
    sweep_file(f"n_hidden: {DOWN}")
    train("-m", word, "steps=2")
    assert in_order(key) == values


def test_a_tuning_searches_a_sorted_ranges_own_values():
    words = ["data.path=words.txt", "steps=2", "workers=1", "budget=0.5", f"n_hidden={DOWN}"]
    launch(words, kind="tune")
    assert set() < set(lmexp.load_runs().n_hidden) <= {10, 22, 34}


@pytest.mark.parametrize("word", [f"n_hidden={DOWN}", "+sweep=mine"])
def test_a_sorted_range_is_refused_under_another_sweeper(word):
    sweep_file(f"n_hidden: {DOWN}")
    assert "List the values" in train("-m", word, "hydra/sweeper=basic", status=1).stderr


@pytest.mark.parametrize(
    ("words", "axis", "top"),
    [(["++lr=0.02"], "", ""), ([], "lr: 0.02", ""), ([], "", "lr: 0.02")],
)
def test_settle_holds_a_rate_that_was_given(words, axis, top):
    sweep_file("n_hidden: 4,8", axis, top=top)
    said = train("+sweep=mine", "settle=true", "steps=5", "eps=0.5", *words).stdout
    assert set(lmexp.load_runs().lr) == {0.02} and "lr=0.02" in said


def test_a_challenge_holds_a_rate_that_was_given():
    launch(["data.path=words.txt", "steps=2", "workers=1", "++lr=0.02"], kind="challenge")
    assert set(lmexp.load_runs().lr) == {0.02}


@pytest.mark.parametrize("word", ["experiment=null", "experiment=3", "data=null"])
def test_a_group_that_is_given_no_name_says_so(word):
    with pytest.raises(LmexpError, match="each take a name"):
        compose_spec([word])
    assert "each take a name" in train(word, status=1).stderr
    assert "each take a name" in train("-m", f"{word},null", status=1).stderr


def test_a_challenger_that_fails_on_some_seeds_at_any_rate_is_soon_worse():
    words = ["data.path=words.txt", "steps=30", "workers=1", "model=mine"]
    model()
    launch(words, kind="challenge")
    champions = set(lmexp.load_runs().id)
    # It is the better model on four seeds in five.
    gain = "torch.nan if torch.initial_seed() % 5 == 2 else 1.0"
    init = f"self.register_buffer('gain', torch.tensor({gain})); self.output = nn.Linear(32, vocab)"
    init += "; self.embedding = nn.Embedding(vocab, 16)"
    model(init=init, act="(lambda x: x.tanh() * (self.gain if self.training else 1))")
    assert "Worse: " in launch(words, kind="challenge").stdout
    runs = lmexp.load_runs()
    added = runs[~runs.id.isin(champions)]
    assert len(added) <= 20 and added.lr.min() > 1e-3
