"""`python -m lmexp.train`, as a real process."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import TRAIN, cli, run, train, training

import lmexp
from lmexp.paths import PACKAGE
from lmexp.spec import SETTINGS


def weights(store):
    return {path.parent.name: path.read_bytes() for path in Path(store).glob("results/*/weights*")}


def test_a_sweep_ends_with_its_table_baselines_and_verdict(swept):
    store, done = swept
    runs = lmexp.load_runs(store)
    for block_size, nll in runs.groupby("block_size").val_nll.mean().items():
        assert any(f" {block_size} " in s and f"{nll:.3f} ±" in s for s in done.stdout.split("\n"))
    assert f"{lmexp.load_audit(store=store)['baselines']['bigram']:.3f}" in done.stdout
    assert "Counting beats the network" in done.stdout and "Scope: block_size" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert sorted(path.name for path in store.parent.iterdir()) == ["runs", "words.txt"]


@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_weights_do_not_depend_on_workers(engine):
    for workers in (1, 2):
        train("-m", "block_size=2,3", f"engine={engine}", f"workers={workers}", f"store={workers}")
    assert len(weights("1")) == 2 and weights("1") == weights("2")


def test_the_longest_starts_first_and_only_new_runs_are_trained(here):
    first = train("-m", "n_hidden=20,400", "lr=1", "workers=1")
    assert "[1/2] n_hidden=400" in first.stderr
    (here / "words.txt").rename("my words, é (1).txt")
    renamed = "data.path=my words, é (1).txt"
    second = train("n_hidden=20,400,30", "lr=1.0", renamed, "wandb.project=other", "-m")
    assert "1 run to train, 2 already" in second.stderr
    with Path("my words, é (1).txt").open("a") as words:
        words.write("\nextra")
    assert "1 run to train" in train("n_hidden=20", "lr=1", renamed).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m n_embed=2,3", "Did you mean emb_dim"),
        ("-m +blok_size=4", "Did you mean block_size"),
        ("-m block_size=3,0", "block_size=0 is not valid"),
        ("block_size=2,3", "Add -m"),
        ("+sweep=context", "Add -m"),
        ("-m +sweep=contxt", "Did you mean context"),
        ("optimizer=adam", "Did you mean adamw"),
        ("activation=rel", "Did you mean relu"),
        ("lr=fast", "lr=fast is not valid"),
        ("n_hidden=1000000000", "too large for memory"),
        ("-m seed=range(1000) n_hidden=range(1,1000)", "100,000 jobs"),
        ("data.path=missing.txt", "missing.txt: No such file"),
        ("-m seed=0,1 shard=3/2", "shard=3/2 does not exist"),
        ("block_size", "key=value"),
        ("--resolve", "only be used in conjunction with --cfg"),
        ("-m hydra.launcher.partition=cpu", "Could not override 'hydra.launcher.partition'"),
    ],
)
def test_bad_input_is_explained_before_anything_is_written(arguments, message):
    said = train(*arguments.split(), status=1).stderr
    assert said.startswith("Error: ") and message in said
    assert not Path("runs").exists()


def test_a_failure_spares_the_rest_and_a_divergence_is_a_result():
    sweep = ("-m", "lr=auto,0.1,1e6", "finder.steps=10")
    done = train(*sweep, status=1)
    assert "lr=auto: failed" in done.stderr and "Diverged: lr=1000000.0" in done.stdout
    rows = json.loads(cli("runs", "--format", "json").stdout)
    assert [row["status"] for row in rows] == ["failed", "finished", "diverged"]
    assert "1 run to train, 2 already" in train(*sweep, status=1).stderr


def test_the_finder_draws_its_curve_and_auto_trains_at_its_rate():
    found = train("task=lr_find", "n_hidden=50")
    rate = lmexp.load_runs().suggested_lr[0]
    assert f"lr={rate:g}" in found.stdout and list(Path("runs/figures").glob("*.png"))
    train("lr=auto", "n_hidden=50")
    assert lmexp.load_history(sweep="latest").lr[0] == pytest.approx(rate)


def test_help_explains_every_setting():
    text = run([*TRAIN, "--help"]).stdout
    assert all(f"{key}=" in text and line in text for key, line in SETTINGS.items())


def test_a_terminal_gets_progress_bars():
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    subprocess.run(training(), stdout=subprocess.DEVNULL, stderr=theirs, env=env, check=True)
    assert "━" in os.read(ours, 10_000).decode(errors="ignore")


def test_your_own_sweep_file_yields_to_the_command_line(here):
    (here / "sweeps").mkdir()
    (here / "sweeps/mine.yaml").write_text(
        "steps: 7\nn_hidden: 9\nhydra: {sweeper: {params: {emb_dim: '2,3', seed: '0,1,2'}}}"
    )
    train("-m", "+sweep=mine", "seed=5", "steps=11")
    runs = lmexp.load_runs(sweep="mine")[["emb_dim", "seed", "steps", "n_hidden"]]
    assert runs.to_numpy().tolist() == [[2, 5, 11, 9], [3, 5, 11, 9]]


def test_shards_make_one_sweep():
    sweep = ("-m", "block_size=1,2,3", "seed=0,1")
    assert "Missing: " in train(*sweep, "shard=0/2").stdout
    assert "3 runs to train, 0 already" in train(*sweep, "shard=1/2").stderr
    assert len(list(Path("runs/sweeps").iterdir())) == 1
    assert len(lmexp.load_runs(sweep="latest")) == 6


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_other_launchers_validate_skip_and_save_alike(launcher, here):
    chosen = ("-m", f"hydra/launcher={launcher}")
    assert "block_size=0" in train(*chosen, "block_size=2,0", status=1).stderr
    train("block_size=1")
    done = train(*chosen, "block_size=1,2,3")
    assert "2 runs to train, 1 already" in done.stderr and "Scope: block_size" in done.stdout
    assert lmexp.load_runs(sweep="latest").status.tolist() == ["finished"] * 3
    assert sorted(path.name for path in here.iterdir()) == ["runs", "words.txt"]


def test_the_slurm_config_submits_an_array_and_reports_a_refusal(here, monkeypatch):
    for name in ("sbatch", "srun"):
        (here / name).write_text('#!/bin/sh\ncp "$1" submitted\nexit 1')
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")
    slurm = ("-m", "hydra/launcher=slurm", "hydra.launcher.partition=cpu")
    assert "2 runs failed" in train(*slurm, "seed=0,1", status=1).stderr
    script = Path("submitted").read_text()
    assert all(f"#SBATCH --{o}" in script for o in ("array=0-1", "partition=cpu", "mem=2GB"))
    assert "partition: cpu" in train(*slurm, "--cfg", "hydra").stdout


def test_the_task_function_returns_validation_nll(here):
    (here / "spy.py").write_text(
        "from hydra.experimental.callback import Callback\n"
        "class Spy(Callback):\n"
        "    def on_job_end(self, config, job_return, **_): print(job_return.return_value)"
    )
    done = train("+hydra.callbacks.spy._target_=spy.Spy")
    assert float(done.stdout.split()[-1]) == lmexp.load_runs().val_nll[0]


def test_an_edited_model_retrains_and_is_not_bypassed(here):
    train()
    for name in ("lmexp", "conf", "sweeps"):  # `python -m` prefers the copy in this folder
        shutil.copytree(PACKAGE.parent / name, here / name)
    source = here / "lmexp/model/mlp.py"
    source.write_text(source.read_text().replace('+ p["b_out"]', '+ 2 * p["b_out"]'))
    done = train()
    assert "1 run to train" in done.stderr and "fused differs from the model" in done.stderr
    assert sorted(lmexp.load_runs().engine) == ["fused", "reference"]
    assert "engine=fused differs" in train("engine=fused", status=1).stderr
