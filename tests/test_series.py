"""What makes a series safe to leave: its limit on cost, and its history."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import cli, launch, loaded, report, train

import lmexp
from lmexp.errors import LmexpError
from lmexp.store import Series, Store

SMALL = ["data.path=words.txt", "steps=100", "evals=1", "lr=0.1", "n_hidden=20"]


def challenge(*arguments, status=0):
    return launch([*SMALL, *arguments], status, kind="challenge", verdicts=True)


def test_max_cost_belongs_to_the_series_and_refuses_before_anything_trains():
    challenge("max_cost=1.2")
    store = Store("runs")
    before = store.run_ids()
    assert "4 times the training compute" in challenge("steps=400", status=1).stdout
    lifted = challenge("n_hidden=80", "max_cost=9", status=1)
    assert "times the parameters" in lifted.stdout and "keeps max_cost=1.2" in lifted.stderr
    assert "2 times the training" in challenge("batch_size=64", status=1).stdout
    assert "2 times the training" in challenge("init_from=champion", status=1).stdout
    assert store.run_ids() == before
    assert [entry["outcome"] for entry in loaded("challenges")] == ["first", *["failed"] * 4]
    assert lmexp.run_challenge(*SMALL, "steps=120").outcome != "failed"


LOOPED = """import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, vocab, block_size=1, turns=1):
        super().__init__()
        self.table = nn.Embedding(vocab, vocab)
        self.weight = nn.Parameter(torch.eye(vocab))
        self.turns = turns

    def forward(self, context):
        x = self.table(context[:, -1])
        for _ in range(self.turns):
            x = x @ self.weight
        return x
"""


def test_max_cost_counts_a_bare_weight_each_time_that_it_is_used():
    Path("models").mkdir(exist_ok=True)
    Path("models/looped.py").write_text(LOOPED)
    own = ["data.path=words.txt", "model=looped", "steps=5", "evals=1", "lr=0.1", "max_cost=1.2"]
    launch(own, 0, kind="challenge", verdicts=True)
    refused = launch([*own, "turns=8"], 1, kind="challenge", verdicts=True)
    assert "8 times the training compute" in refused.stdout


def test_a_budget_that_is_gone_before_any_run_starts_still_gets_to_a_verdict():
    challenge()
    loser = ["steps=1", "budget=0.0001"]
    assert "Leave out force=true" in challenge(*loser, "force=true", status=4).stdout
    challenge("steps=2", "budget=0.0001", status=4)
    challenge("steps=2", "budget=0.0001", status=3)


def test_a_limit_that_the_champion_is_over_is_refused():
    challenge()
    challenge("steps=1000")
    assert "over that limit already" in challenge("steps=1000", "max_cost=2", status=1).stderr
    assert Store("runs").series().max_cost is None


def test_a_note_is_any_text_and_changes_no_run():
    challenge("note=1.0")
    notes = ["GELU, not tanh (it's ${x}) = \\${y} é\\", "'a' for 'b'", "true", "None", "a\nb"]
    for note in notes:
        challenge(f"note={note}", status=3)
        assert loaded("challenges")[-1]["note"] == note
    assert lmexp.run_challenge(*SMALL, note="it's ${x}, too").note == "it's ${x}, too"
    assert loaded("challenges")[0]["note"] == "1.0" and len(Store("runs").run_ids()) == 10


def test_a_new_series_names_the_others():
    assert "new series" not in challenge("name=ideas").stderr
    assert "new series, 'idaes'. The store also has 'ideas'" in challenge("name=idaes").stderr
    assert "new series" not in challenge("name=ideas", status=3).stderr


def test_a_challenges_options_are_refused_elsewhere():
    assert "Only lmexp.challenge has a use for revert" in train("revert=true", status=1).stderr
    with pytest.raises(LmexpError, match="is not valid"):
        lmexp.run_challenge(*SMALL, max_cost=0.5)


def test_the_history_has_notes_times_and_failures():
    challenge("max_cost=1", "note=<b>$plain$")
    challenge("steps=400", "note=longer", status=1)
    header, _, first, failed, *_ = cli("challenges").stdout.splitlines()
    assert {"ended", "runs", "seconds", "note"} <= set(header.split())
    assert "<b>$plain$" in first and "longer" in failed and "4 times the training" in failed
    page = report()
    assert "&lt;b&gt;$plain$" in page and "4 times the training" in page
    figure = lmexp.figures.challenges()
    figure.savefig("staircase.png")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()][1] == "longer  2"


def test_the_printed_check_pairs_the_seeds_of_both_champions():
    challenge()
    challenge("steps=1000")
    command = cli("challenges").stdout.split("`")[1]
    found = loaded(*shlex.split(command)[1:])
    store = Store("runs")
    seeds = [[store.find(run_id).settings["seed"] for run_id in found[side]] for side in "ab"]
    assert found["split"] == "test" and seeds[0] == seeds[1] and len(seeds[0]) == 10
    assert found["gain_low"] > 0


def test_rm_keeps_what_a_champion_starts_from():
    train(*SMALL, "name=parent")
    (parent,) = Store("runs").run_ids()
    challenge(f"init_from={parent}")
    assert "Keeping 1 run" in cli("rm", parent, "--yes").stderr
    assert challenge("steps=10", status=3).stdout.count("Worse") == 1


def test_wandb_gets_the_note_and_a_failure_that_trained_nothing(server):
    challenge("max_cost=1", "wandb.mode=disabled")
    challenge("steps=400", "note=longer", status=1)
    (logged,) = server.runs.values()
    summary = logged["summary"]
    assert (summary["outcome"], summary["note"], summary["runs_trained"]) == ("failed", "longer", 0)
    assert "4 times the training" in summary["verdict"] and summary["series"] == "challenge"


def test_a_series_can_be_read_before_it_has_a_champion_and_when_it_is_long():
    Path("models").mkdir()
    Path("models/mine.py").write_text("clas Model")
    launch(["data.path=words.txt", "model=mine", "name=${model}", "note=oops"], 1, kind="challenge")
    assert "'mine' has had 1 challenge" in cli("challenges").stdout
    lmexp.figures.challenges().savefig("alone.png")

    (failed,) = lmexp.load_challenges()
    crowned = replace(failed, outcome="better", val_nll=2.0, note="kept")
    Store("runs").save_series(Series("long", [crowned, crowned, *[failed] * 200]))
    labels = lmexp.figures.challenges("long").axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == ["kept  2"]
