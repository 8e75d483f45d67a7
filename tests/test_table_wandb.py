"""Answers from wandb's runs: a folder that its real client wrote, and a project on a stand-in."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from conftest import cli, loaded, report, run

import lmexp
from lmexp import LmexpError
from lmexp.reporting.figures.histories import Course, learning_curves
from lmexp.reporting.figures.palette import Palette
from lmexp.tables import Question, Table
from lmexp.tracking import folder
from lmexp.tracking.logged import LoggedRun

LOSSES = {64: 2.3, 128: 2.2, 256: 2.25}
SCRIPT = """
import sys, time, wandb

def log(name, width, seed, steps, exit_code=0, **more):
    config = {"model": {"width": width, "blocks": [1, 2]}, "seed": seed, "out": f"ckpt/{name}"}
    run = wandb.init(id=name, project="demo", config=config | more, resume="allow")
    run.define_metric("val/acc", summary="max")
    for step in steps:
        loss = LOSSES[width] + 1 / step - 1 / 4 + seed / 1000 + width * seed / 1e6
        run.log({"val/loss": loss, "val/acc": 2 / loss, "grad_norm": seed + 1}, step=step)
    run.finish(exit_code)

LOSSES = {64: 2.3, 128: 2.2, 256: 2.25}
log("resumed", 128, 0, [1, 2], exit_code=1)
time.sleep(1)  # wandb names a run's folder by the second
log("resumed", 128, 0, [3, 4])
for width, seed in [(64, 0), (64, 1), (128, 1), (256, 0), (256, 1)]:
    log(f"w{width}s{seed}", width, seed, [1, 2, 3, 4])
log("spare", 128, 2, [1, 2, 3, 4], dataset="other")
"""
ASK = "--table", "wandb", "--metric", "val/loss"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    place = tmp_path_factory.mktemp("logged")
    run([sys.executable, "-c", SCRIPT], cwd=place, env=os.environ | {"WANDB_MODE": "offline"})
    shutil.move(next(place.glob("wandb/*-spare")), place / "spare")
    return place


@pytest.fixture
def logged(written, here, monkeypatch):
    shutil.copytree(written / "wandb", "wandb", symlinks=True)
    monkeypatch.setattr(folder, "user_cache", lambda: here / "cache")


def log_of(name):
    return max(Path("wandb").glob(f"offline-run-*/run-{name}.wandb"))


def test_a_folder_needs_no_keys_and_a_resumed_run_counts_once(logged):
    found = loaded("recommend", *ASK)
    assert found["settings"] == {"model.width": 128} and found["settled"]
    assert "over 2 runs" in found["summary"] and "Left out" not in str(found["keys"])
    assert found["val_nll"] == pytest.approx(2.2, abs=0.001)
    (curve,) = lmexp.plateau("model.width", table=Path("wandb"), metric="val/acc")
    assert curve.plateau == 128 and curve.values[1].val_nll == pytest.approx(2 / 2.2, abs=0.001)
    assert "too few sizes" in cli("forecast", "--at=model.width=999", *ASK).stdout


def test_a_run_that_was_not_resumed_has_failed(logged):
    shutil.rmtree(log_of("resumed").parent)
    assert "model.width=128 has no score on 1 of 2 seeds" in loaded("recommend", *ASK)["reason"]


def test_the_cache_lies_elsewhere_saves_the_reading_and_never_goes_stale(logged, monkeypatch):
    files = sorted(Path("wandb").rglob("*"))
    monkeypatch.setattr(folder, "PROGRESS_EVERY", 3)
    first = cli("recommend", *ASK)
    again = cli("recommend", *ASK)
    assert "Read 6 of 7 runs" in first.stderr and not again.stderr
    assert again.stdout == first.stdout and sorted(Path("wandb").rglob("*")) == files

    # A log with no end is running until it has been silent for long, though it does not change.
    log = log_of("w128s1")
    log.write_bytes(log.read_bytes()[:-20])
    assert "1 running" in cli("recommend", *ASK).stdout
    assert "running" not in next(Path("cache").rglob("*.json")).read_text()
    os.utime(log, (0, 0))
    assert "1 crashed" in cli("recommend", *ASK).stdout

    next(Path("cache").rglob("*.json")).write_text('{"cut short')
    assert "1 crashed" in cli("recommend", *ASK).stdout
    log.write_text("something else")
    with pytest.raises(LmexpError, match=r"cannot read .*run-w128s1\.wandb"):
        cli("recommend", *ASK)


def test_runs_on_two_datasets_ask_for_one(logged, written):
    shutil.copytree(written / "spare", "wandb/offline-run-1-spare", symlinks=True)
    with pytest.raises(LmexpError, match=r"differ in dataset .*\n.*--where dataset="):
        cli("recommend", *ASK)
    assert loaded("recommend", *ASK, "--where=dataset=null")["settled"]


def test_a_config_with_one_run_for_each_value_is_still_compared(monkeypatch):
    runs = [
        LoggedRun(act, "", "", "p", "finished", {"act": act, "loss": "mse"}, {"loss": 2.5 - n / 10})
        for n, act in enumerate(["relu", "tanh", "gelu", "silu"])
    ]
    monkeypatch.setattr(folder.RunFolder, "runs", lambda _: runs)
    assert lmexp.recommend(table=".", metric="loss").settings == {"act": "silu"}


def test_a_folder_without_runs_is_refused():
    Path("wandb").mkdir()
    with pytest.raises(LmexpError, match="no runs of wandb"):
        cli("recommend", *ASK)


def test_the_report_has_each_key_and_the_curves_of_whole_runs(logged):
    page = report(*ASK)
    assert 'alt="val/loss against model.width"' in page and 'alt="val/loss during training"' in page
    table = Table(Question.of({"table": "wandb", "metric": "val/loss"}))
    (histories,) = table.histories([table.ranking.choice], 9).values()
    assert [len(history.steps) for history in histories] == [4, 4]
    (line,) = learning_curves([Course({}, histories)], "val/loss", Palette([])).axes[0].lines
    assert line.get_ydata()[[0, -1]] == pytest.approx([2.95, 2.2], abs=0.01)


def add_runs(server, count):
    for number in range(count):
        width = list(LOSSES)[number % 3]
        config = {"model": {"value": {"width": width}}, "seed": {"value": number // 3}}
        rows = [{"_step": step, "val/loss": LOSSES[width] + number / 1e5} for step in (1, 2)]
        server.stored["team", "demo", f"r{number}"] |= {
            "config": json.dumps(config | {"_wandb": {"value": {"cli_version": str(number)}}}),
            "history": dict(enumerate(rows)),
            "summary": rows[-1],
            "exits": [0],
        }


def test_a_project_is_read_through_all_its_pages_and_past_a_429(server):
    add_runs(server, 120)
    server.stored["team", "demo", "r119"]["exits"] = []
    server.refusals["Runs"].append((429, "rate limit exceeded"))
    done = cli("recommend", "--table=wandb://team/demo", "--metric=val/loss")
    assert "Use model.width=128: 2.201 in val/loss, over 40 runs" in done.stdout
    assert "1 of 120 rows: 1 running" in done.stdout and "Settled" in done.stdout
    assert "Read 100 of 120 runs" in done.stderr and not server.refusals["Runs"]


def test_an_empty_project_a_wrong_name_and_no_login_are_told_apart(server, monkeypatch):
    def refusal(address):
        with pytest.raises(LmexpError) as raised:
            lmexp.recommend(table=address, metric="loss")
        return str(raised.value)

    server.empty_projects.add(("team", "new"))
    assert "has no runs yet" in refusal("wandb://team/new")
    assert "Could not find project typo" in refusal("wandb://team/typo")
    assert "wandb://ENTITY/PROJECT" in refusal("wandb://team")
    monkeypatch.delenv("WANDB_API_KEY")
    assert "not logged in" in refusal("wandb://team/new")


def test_the_analysis_goes_to_the_runs_project_and_is_not_taken_for_a_run(server):
    add_runs(server, 6)
    asked = "--table=wandb://team/demo", "--metric=val/loss"
    assert 'alt="val/loss during training"' in report(*asked, "--wandb")
    (analysis,) = [run for name, run in server.runs_in("demo").items() if "analysis" in name]
    assert analysis["summary"]["verdict"] + "\n" == cli("recommend", *asked).stdout
    assert sum(name.endswith(".png") for name in analysis["files"]) == 2
