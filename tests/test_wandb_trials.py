"""What a W&B agent gets from a trial of several runs, and what `lmexp sync` makes up for."""

import os
import sys
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
import yaml
from conftest import cli, launch, run, train
from wandb_server import config, steps

import lmexp
from lmexp.tracking.trial import NoScore, Trial


def test_a_real_agent_gets_the_mean_and_every_seed_arrives(server, monkeypatch, here):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    command = ["${env}", "${interpreter}", "-m", "lmexp.train", "-m", "seed=0,1,2", "evals=4"]
    sweep = {"project": "lmexp", "method": "grid", "command": [*command, "${args_no_hyphens}"]}
    trial = {"data.path": "words.txt", "steps": 200, "block_size": 2}
    sweep["parameters"] = {key: {"values": [value]} for key, value in trial.items()}
    (here / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    server.trials = [trial]
    train("block_size=2", "seed=1", "evals=4", "wandb.mode=disabled")  # the store has one already
    run(["wandb", "sweep", "sweep.yaml"])
    done = run(["wandb", "agent", "--count", 1, "/".join([*server.sweep["where"], "sweep1"])])
    assert "3 runs logged online" in done.stderr

    losses = lmexp.load_runs().set_index("seed").val_nll.to_dict()
    seeds = server.runs
    agents = seeds.pop("trial0")
    assert {config(each)["seed"]: each["summary"]["val/nll"] for each in seeds.values()} == losses
    assert [len(steps(each)) for each in seeds.values()] == [100] * 3
    assert not any("sweep" in each for each in seeds.values())  # or each would count as a trial
    assert (agents["sweep"], agents["exits"], config(agents)["block_size"]) == ("sweep1", [0], 2)
    mean = pytest.approx(fmean(losses.values()))
    assert agents["summary"]["val/nll"] == mean and agents["history"][0]["val/nll"] == mean


@pytest.mark.parametrize("agent", [{"WANDB_SWEEP_ID": "sweep1"}, {"WANDB_LAUNCH": "True"}])
def test_a_later_command_of_a_trial_does_not_overwrite_the_first(server, monkeypatch, agent):
    for name, value in (agent | {"WANDB_RUN_ID": "trial", "WANDB_PROJECT": "lmexp"}).items():
        monkeypatch.setenv(name, value)
    train("seed=0")
    assert "logged beside it" in train("seed=1").stderr
    seeds = {key: config(each)["seed"] for key, each in server.runs.items()}
    assert seeds.pop("trial") == 0 and list(seeds.values()) == [1]


def test_a_challenge_under_an_agent_delivers_its_runs_and_claims_no_score(server, monkeypatch):
    agent = {"WANDB_SWEEP_ID": "sweep1", "WANDB_RUN_ID": "trial", "WANDB_PROJECT": "lmexp"}
    for name, value in agent.items():
        monkeypatch.setenv(name, value)
    said = launch(["data.path=words.txt", "steps=4", "evals=1", "lr=0.1"], kind="challenge").stderr
    assert "gets no score" in said and "val/nll" not in server.runs["trial"]["summary"]
    logged = {each["summary"].get("run_id") for each in server.runs.values()}
    assert logged == {*lmexp.load_runs().id, None}


def test_sync_uploads_an_outcome_once(server):
    """Its models are barely trained, so some of their samples are cut short."""
    words = ["data.path=words.txt", "steps=4", "evals=1", "lr=0.1", "wandb.mode=disabled"]
    launch(words, kind="challenge")
    cli("sync")
    assert "Uploaded 0 runs" in cli("sync").stderr
    (verdict,) = [each for each in server.runs.values() if each["jobType"] == "analysis"]
    assert verdict["summary"]["outcome"] == "first"


def test_sync_repeats_no_row_after_wandbs_own_sync(server):
    train("wandb.mode=offline")
    run([sys.executable, "-m", "wandb", "sync", *Path().glob("runs/wandb/offline-run-*")])
    (logged,) = server.runs.values()
    before = dict(logged["history"])
    cli("sync")
    assert len(server.runs) == 1 and len(before) == 100
    assert logged["history"] == before  # with the times at which they were first logged


def result(lr, seed, val_nll, status="finished", words="a"):
    return SimpleNamespace(
        id=f"{lr}-{seed}",
        settings={"lr": lr, "seed": seed},
        loss=val_nll,
        script=None,
        status=status,
        trained=status == "finished",
        scored_on=words,
    )


def test_a_trials_score_is_its_best_mean_with_no_diverged_seed():
    runs = [result(0.1, 0, 2.0), result(0.1, 1, 3.0), result(0.2, 0, 2.2), result(0.2, 1, 2.4)]
    runs += [result(0.4, 0, 1.0), result(0.4, 1, None, "diverged")]
    assert Trial([each.id for each in runs]).score(runs) == pytest.approx(2.3)


@pytest.mark.parametrize(
    ("second", "lost"),
    [
        (result(0.1, 1, 2.0), ["0.1-2"]),
        (result(0.2, 0, None, "failed"), []),
        (result(0.1, 1, None, "diverged"), []),
        (result(0.2, 0, 1.0, words="b"), []),
    ],
    ids=["missing", "failed", "diverged", "other words"],
)
def test_a_trial_with_a_gap_has_no_score(second, lost):
    first = result(0.1, 0, 2.0)
    with pytest.raises(NoScore):
        Trial([first.id, second.id, *lost]).score([first, second])
