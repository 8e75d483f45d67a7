"""The real wandb client: offline, and online against a stand-in server."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from conftest import cli, latest, launch, run, train, training, wait_until
from wandb_server import KEY, config, steps

import lmexp
from lmexp.launch.app import compose_spec
from lmexp.package import PACKAGE, SWEEPS
from lmexp.store.folder import Store
from lmexp.tracking.mirror import Mirror


def offline_records(folder):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", *folder.glob("*.wandb")]
    return [json.loads(line) for line in run(command).stdout.splitlines()]


def test_without_credentials_runs_are_offline_and_make_no_request(server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert "2 runs logged offline" in train("-m", "block_size=2,3").stderr
    assert server.requests == 0
    stored = lmexp.load_runs().set_index("block_size")
    for folder in Path().glob("runs/wandb/offline-run*"):
        records = offline_records(folder)
        opening = next(record["run"] for record in records if record["type"] == "run")
        size = opening["config"]["update"]["block_size"]
        assert opening["display_name"] == f"block_size={size}"
        assert opening["run_group"].startswith("block_size-")
        rows = json.dumps([record for record in records if record["type"] == "history"])
        assert all(f'"{name}"' in rows for name in ("train/nll", "train/batch_loss", "lr"))
        assert str(stored.val_nll[size]) in rows and "nrows" not in rows
        stored = stored.drop(size)
    assert stored.empty
    with pytest.raises(lmexp.LmexpError, match=r"wandb login.*wandb leet"):
        cli("dashboard")
    with pytest.raises(lmexp.LmexpError, match="wandb login"):
        cli("sync")


def test_online_runs_have_history_summary_tables_and_weights(server):
    done = train("-m", "lr=0.1,auto", "finder.steps=10", "wandb.weights=true", status=1)
    assert "2 runs logged online" in done.stderr
    good, failed = sorted(server.runs.values(), key=lambda logged: logged["displayName"])
    stored = lmexp.load_runs(sweep="latest").iloc[0]
    assert (good["exits"], failed["exits"]) == ([0], [1])
    assert good["groupName"] == failed["groupName"] and config(good)["data"]["split_seed"] == 42
    assert steps(good) == list(range(2, 201, 2))
    assert good["summary"]["val/nll"] == stored.val_nll
    assert (good["summary"]["samples"]["nrows"], good["summary"]["embeddings"]["nrows"]) == (20, 27)
    assert f"weights-{stored.id}" in server.artifacts
    assert "Uploaded 0 runs" in cli("sync").stderr


def test_rows_arrive_live_stop_interrupts_and_the_resumed_run_is_the_same_run(server, here):
    (here / "tmp").mkdir()
    (here / "sitecustomize.py").write_text(  # wandb asks only every 15 s whether to stop
        "import sys\nif 'lmexp.tracking.client' in str(sys.orig_argv):\n"
        "    from wandb.sdk.lib.run_stopping import RunStopChecker as checker\n"
        "    checker.__init__.__kwdefaults__ = {'poll_interval': 0.2}"
    )
    search_path = os.pathsep.join([str(here), str(PACKAGE.parent)])
    command, env = (
        training("steps=100000000", "evals=5000"),
        os.environ | {"TMPDIR": str(here / "tmp"), "PYTHONPATH": search_path},
    )
    with subprocess.Popen(command, env=env) as process:
        try:
            wait_until(lambda: any(logged["history"] for logged in server.runs.values()))
            assert process.poll() is None
            server.stopped |= server.runs.keys()
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert not list((here / "tmp").iterdir())
    ((key, logged),) = server.runs.items()
    server.stopped.clear()
    before = len(logged["history"])
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: len(logged["history"]) > before)
        finally:
            process.send_signal(signal.SIGINT)
    assert list(server.runs) == [key] and steps(logged) == sorted(set(steps(logged)))


@pytest.mark.parametrize("choice", ["offline", "disabled"])
def test_wandbs_own_settings_file_is_obeyed(server, choice):
    run([sys.executable, "-m", "wandb", choice])
    said = train().stderr
    assert server.requests == 0 and ("logged offline" in said) == (choice == "offline")
    assert "Warning" not in said


def test_each_project_gets_the_runs_once_and_the_dashboard_follows_them(server, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "first")
    train()
    monkeypatch.delenv("WANDB_PROJECT")
    assert "1 run logged online" in train("wandb.project=second").stderr
    assert "Uploaded 1 run" in cli("sync", "--project", "third", "--entity", "lab").stderr
    assert "Uploaded 0 runs" in cli("sync").stderr
    assert [key[:2] for key in server.stored] == [
        ("team", "first"),
        ("team", "second"),
        ("lab", "third"),
    ]
    assert all(len(steps(logged)) == 100 for logged in server.stored.values())
    assert "/lab/third" in cli("dashboard").stdout


@pytest.mark.parametrize("fault", ["stream", "rows", "CreateRunFiles", "CreateArtifact", "PUT"])
def test_a_run_counts_as_delivered_only_when_the_server_has_it(server, fault):
    server.stream_status, server.loses_rows = 403 if fault == "stream" else 200, fault == "rows"
    server.refusals[fault] = [(403, "permission denied")] * 99
    assert "Warning: wandb has 0 of 1 run" in train("wandb.weights=true").stderr
    server.refusals.clear()
    server.stream_status, server.loses_rows = 200, False
    assert "Uploaded 1 run" in cli("sync").stderr
    assert [len(steps(logged)) for logged in server.runs.values()] == [100]


def test_a_run_that_was_deleted_on_the_server_is_named_and_blocks_no_other(server):
    train("-m", "seed=0,1", "wandb.mode=disabled")
    gone = Store("runs").run(Store("runs").run_ids()[0])
    server.deleted.add(gone.tracking.id)
    said = cli("sync").stderr
    assert f"left out: {gone.id}" in said and "Uploaded 1 run" in said and len(server.runs) == 1


def test_wandb_mode_is_respected_and_sync_delivers_once(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        train("-m", "seed=0,1")
    train("seed=2", "wandb.mode=disabled")
    assert server.requests == 0
    assert "Uploaded 3 runs" in cli("sync").stderr
    assert "Uploaded 0 runs" in cli("sync").stderr
    assert [(len(steps(r)), r["exits"]) for r in server.runs.values()] == [(100, [0])] * 3


@pytest.mark.parametrize("fault", ["down", "slow", 401, 429])
def test_a_bad_server_costs_one_warning_and_sync_makes_up_for_it(server, fault, monkeypatch):
    server.status = fault if isinstance(fault, int) else 200
    server.delay = 100 * (fault == "slow")
    with monkeypatch.context() as patch:
        patch.setattr(Mirror.__init__, "__defaults__", (1,))
        if fault == "down":
            patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        done = train("-m", "seed=0,1")
    assert done.stderr.count("Warning") == 1 and "lmexp sync" in done.stderr
    assert lmexp.load_runs().status.tolist() == ["finished"] * 2

    server.status, server.delay = 200, 0
    assert "Uploaded 2 runs" in cli("sync").stderr
    assert [(len(steps(r)), r["exits"]) for r in server.runs.values()] == [(100, [0])] * 2
    written = [path for path in Path("runs").rglob("*") if path.is_file()]
    assert KEY not in done.stderr and not [p for p in written if KEY.encode() in p.read_bytes()]


def test_a_run_cut_off_half_way_is_completed_not_repeated(server):
    train()
    ((key, logged),) = server.runs.items()
    logged["history"] = dict(list(logged["history"].items())[:40])
    Path(f"runs/online/{key}.json").write_text('{"format": 1, "delivered": false}')
    cli("sync")
    assert list(server.runs) == [key] and steps(logged) == list(range(2, 201, 2))


def test_the_first_releases_ledger_still_counts(server):
    shutil.copytree(Path(__file__).with_name("store_v1"), "runs")
    Path("runs/online").mkdir()
    for stored in map(Store("runs").run, Store("runs").run_ids()):
        Path(f"runs/online/{stored.tracking.id}.json").write_text(
            '{"format": 1, "delivered": true}'
        )
    assert "Uploaded 0 runs" in cli("sync").stderr and not server.stored


def named(spec):
    """The metrics and config keys anywhere in a workspace's panels."""
    for section in spec["section"]["panelBankConfig"]["sections"]:
        for panel in (panel["config"] for panel in section["panels"]):
            yield from panel.get("metrics", [])
            yield from (column["accessor"] for column in panel.get("columns", []))
            yield from filter(None, map(panel.get, ("xAxis", "yAxis", "groupBy")))


def test_the_dashboard_names_only_what_is_logged_and_updates_in_place(server):
    train("-m", "activation=tanh,relu", "n_layers=2", "data.split_seed=1,2")
    train("task=lr_find", "finder.steps=100")
    train("model=mlp,lstm", "n_hidden=4", "steps=5", "settle=true", "budget=0.001", "workers=1")
    train("model=lstm", "n_hidden=4", "steps=5")
    assert cli("dashboard").stdout == cli("dashboard").stdout
    (view,) = server.views.values()
    logged = set()
    for each in server.runs.values():
        logged |= {name for row in each["history"].values() for name in row}
        logged |= {f"summary:{name}" for name in each["summary"]}
        for key, value in config(each).items():
            inner = [f".{name}" for name in value] if isinstance(value, dict) else [""]
            logged |= {f"{key}.value", *(f"config:{key}.value{name}" for name in inner)}
    names = set(named(json.loads(view["spec"])))
    assert {"val/nll", "finder/loss", "layer2/dead", "config:activation.value"} < names
    assert names - logged == set() and {"model.value", "summary:flops"} < names
    assert "Use model=" in view["spec"] and '"limit":100' in view["spec"].replace(" ", "")


def test_a_challenge_is_a_group_with_its_outcome_and_its_losss_numbers(server):
    words = ["data.path=words.txt", "steps=4", "evals=1", "lr=0.1", "loss=smoothed"]
    launch(words, kind="challenge")
    *trained, verdict = sorted(server.runs.values(), key=lambda run: run["jobType"] == "analysis")
    assert {run["groupName"] for run in trained} == {verdict["groupName"]} and len(trained) == 10
    assert verdict["summary"]["outcome"] == "first" and "loss/nll" in trained[0]["history"][0]


def test_a_report_is_logged_as_one_analysis_run(server, swept):
    shutil.copytree(swept[0], "runs")
    cli("report", "--wandb")
    (logged,) = server.runs.values()
    assert logged["jobType"] == "analysis" and logged["summary"]["runs"]["nrows"] == 9
    assert "Scope: block_size" in logged["summary"]["verdict"]
    assert "figures/plateau-block_size" in logged["summary"]
    assert KEY not in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("file", sorted(SWEEPS.glob("wandb/*.yaml")), ids=lambda file: file.stem)
def test_an_agents_arguments_are_settings_at_both_ends_of_each_range(file):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    parameters = yaml.safe_load(file.read_text())["parameters"]
    for end in (0, -1):
        chosen = {k: (p.get("values") or [p["min"], p["max"]])[end] for k, p in parameters.items()}
        given = create_sweep_command_args({"args": {k: {"value": v} for k, v in chosen.items()}})
        assert chosen.items() <= compose_spec(given["args_no_hyphens"]).flat().items()


def test_a_real_agents_trials_are_one_sweep_even_from_the_store(server, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    held = {"data.path": "words.txt", "steps": 200, "init_scale": None, "seed": 0}
    server.trials = [held | {"block_size": size} for size in (1, 3)]
    train("block_size=3", "wandb.mode=disabled")
    run(["wandb", "sweep", SWEEPS / "wandb/grid.yaml"])
    run(["wandb", "agent", "--count", 2, "/".join([*server.sweep["where"], "sweep1"])])
    stored = lmexp.load_runs(sweep="wandb-sweep1")
    assert [r["summary"]["val/nll"] for r in server.runs.values()] == stored.val_nll.tolist()
    assert {logged["sweep"] for logged in server.runs.values()} == {"sweep1"}
    (curve,) = lmexp.plateau("block_size")
    assert [point.value for point in curve.values] == [1, 3] and "block_size=1,3" in curve.settle


@pytest.mark.parametrize(
    "refusals",
    [
        {"UpsertBucket": [(503, "busy")] * 4},
        {"UpsertBucket": [(409, "Error 1062: Duplicate entry for key 'PRIMARY'")] * 4},
        dict.fromkeys(("CreateRunFiles", "CreateArtifact"), [(429, "rate limit exceeded")] * 3),
    ],
    ids=["503", "409", "429"],
)
def test_a_passing_refusal_loses_nothing(server, refusals):
    server.refusals |= {operation: list(some) for operation, some in refusals.items()}
    assert "1 run logged online" in train("wandb.weights=true").stderr
    (logged,) = server.runs.values()
    assert not any(server.refusals.values()) and f"weights-{latest()}" in server.artifacts
    assert sum(name.endswith(".table.json") for name in logged["files"]) == 2
    first = sorted({name for row in logged["history"].values() for name in row if name[0] != "_"})
    assert first[:3] == ["NLL/batch", "NLL/train", "NLL/val"] and "val/nll" in first
