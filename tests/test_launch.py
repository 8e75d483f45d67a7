"""`python -m lmexp.train`, from its overrides to its closing text."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import LSTM, cli, edit, launch, run, train, training

import lmexp
from lmexp.execution.worker_process import WorkerProcess
from lmexp.launch import launchers
from lmexp.models import parsing


def weights(store):
    return {path.parent.name: path.read_bytes() for path in Path(store).glob("results/*/weights*")}


def test_a_sweep_ends_with_its_table_baselines_and_verdict(swept):
    store, done = swept
    runs = lmexp.load_runs(store)
    for block_size, nll in runs.groupby("block_size").val_nll.mean().items():
        assert any(f" {block_size} " in s and f"{nll:.3f}" in s for s in done.stdout.split("\n"))
    assert f"{lmexp.load_audit(store=store)['baselines']['bigram']:.3f}" in done.stdout
    assert (
        "This model trails the n-gram by" in done.stdout
        and lmexp.recommend(store=store).summary in done.stdout
    )
    assert "\x1b" not in done.stdout + done.stderr
    assert sorted(path.name for path in store.parent.iterdir()) == ["runs", "words.txt"]


@pytest.mark.parametrize(("engine", "children"), [("fused", 0), ("reference", 2)])
def test_weights_do_not_depend_on_workers_be_they_threads_or_processes(
    engine, children, monkeypatch
):
    sent, carry_out = [], WorkerProcess.carry_out
    monkeypatch.setattr("lmexp.execution.workers.PROCESS_WORTH_SECONDS", 0)
    monkeypatch.setattr(WorkerProcess, "carry_out", lambda *a: sent.append(a) or carry_out(*a))
    for workers in (1, 2):
        train("-m", "block_size=2,3", f"engine={engine}", f"workers={workers}", f"store={workers}")
    assert len(sent) == children
    assert len(weights("1")) == 2 and weights("1") == weights("2")


def test_a_range_of_floats_stops_before_its_end():
    train("-m", "dropout=range(0,0.4,0.1)", "steps=1")
    assert lmexp.load_runs(sweep="latest").dropout.tolist() == [0, 0.1, 0.2, 0.3]


def test_run_sweep_works_in_a_script_and_inside_another_hydra_app(here):
    (here / "script.py").write_text(
        "import hydra, lmexp\n"
        "from hydra.core.hydra_config import HydraConfig\n"
        "from lmexp.execution import workers\n"
        "workers.PROCESS_WORTH_SECONDS = 0\n"
        "@hydra.main(None, version_base='1.3')\n"
        "def main(config):\n"
        "    small = 'steps=5 engine=reference data.path=words.txt workers=2'.split()\n"
        "    print(lmexp.run_sweep('seed=0,1', *small), HydraConfig.get().job.name)\n"
        "main()"
    )
    done = run([sys.executable, "script.py"])
    opening, ending = done.stdout.splitlines()
    assert opening.startswith("Sweep seed-") and ending.endswith(" script") and not done.stderr
    assert lmexp.load_runs(sweep=ending.split()[0]).status.tolist() == ["finished"] * 2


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
        ("settle=true", "needs a question"),
        ("-m block_size=2,3 settle=true shard=0/2", "Remove shard"),
        ("-m block_size=2,3 data.split_seed=1,2 settle=true", "one word list"),
        ("-m lr=interval(0.1,1)", "needs a list of values"),
        ("model=lstn", "Did you mean lstm"),
        ("model=lstm block_size=4", "block_size is a setting of the MLP"),
        ("model=lstm experiment=quick", "the preset that sets it"),
        ("init_from=012e45", "No run '012e45'"),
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


def test_the_finder_draws_its_curve_and_auto_trains_at_the_rate_that_it_reports():
    found = train("task=lr_find", "n_hidden=50")
    rate = lmexp.load_runs().suggested_lr[0]
    assert f"lr={rate:g}" in found.stdout and list(Path("runs/figures").glob("*.png"))
    train("lr=auto", "n_hidden=50")
    refined = lmexp.load_runs(sweep="latest").suggested_lr[0]
    assert lmexp.load_history(sweep="latest").lr[0] == pytest.approx(refined)
    assert rate / 8 <= refined <= rate * 8


def test_help_explains_every_setting():
    text, settings = launch(["--help"]).stdout, parsing.SHARED | parsing.MLP_HELPS
    assert all(f"{key}=" in text and line in text for key, line in settings.items())
    assert "conf/tune.yaml" in launch(["--help"], kind="tune").stdout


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
    train("block_size=1", "n_hidden=8")
    Path("models").mkdir()
    shutil.copy(LSTM, "models/mine.py")
    done = run(training(*chosen, "block_size=1,2", "model=mlp,mine", "n_hidden=8"))
    assert "2 runs to train, 1 already" in done.stderr and "Use " in done.stdout
    assert lmexp.load_runs(sweep="latest").status.tolist() == ["finished"] * 3
    assert sorted(path.name for path in here.iterdir()) == ["models", "runs", "words.txt"]


def test_the_slurm_config_submits_an_array_and_reports_a_refusal(here, monkeypatch):
    for name in ("sbatch", "srun"):
        (here / name).write_text('#!/bin/sh\ncat "$1" >> submitted\nexit 1')
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")
    slurm = ("-m", "hydra/launcher=slurm", "hydra.launcher.partition=cpu")
    assert launchers.MAX_ARRAY <= 1001  # Slurm's default limit
    monkeypatch.setattr(launchers, "MAX_ARRAY", 3)
    assert "5 runs failed" in train(*slurm, "seed=range(5)", status=1).stderr
    scripts = Path("submitted").read_text()
    options = "array=0-2%", "array=0-1%", "partition=cpu", "mem=2GB"
    assert all(f"#SBATCH --{option}" in scripts for option in options)
    assert "max_num_timeout: 100" in train(*slurm, "--cfg", "hydra").stdout
    assert "partition: cpu" in train(*slurm, "--cfg", "hydra").stdout


@pytest.mark.parametrize("several", [[], ["-m", "seed=0,1"]])
def test_callbacks_hear_of_each_job_and_its_validation_nll(several, here, monkeypatch):
    (here / "spy.py").write_text(
        "from hydra.experimental.callback import Callback\n"
        "class Spy(Callback):\n"
        "    def on_job_start(self, config, **_): print('start', config.seed)\n"
        "    def on_job_end(self, config, job_return, **_): print('end', job_return.return_value)"
    )
    monkeypatch.syspath_prepend(here)
    lines = train("+hydra.callbacks.spy._target_=spy.Spy", *several).stdout.splitlines()
    for run_ in lmexp.load_runs().itertuples():
        assert f"start {run_.seed}" in lines and f"end {run_.val_nll}" in lines


def test_another_sweepers_batches_form_one_sweep():
    basic = ("hydra/sweeper=basic", "hydra.sweeper.max_batch_size=2")
    done = train("-m", *basic, "block_size=1,2,3", "seed=0,1")
    assert len(list(Path("runs/sweeps").iterdir())) == 1 and done.stdout.count("Use ") == 1
    assert [point.seeds for point in lmexp.plateau("block_size")[0].values] == [2, 2, 2]


def test_a_store_in_the_home_folder_makes_no_folder_named_tilde(here, monkeypatch):
    monkeypatch.setenv("HOME", str(here / "home"))
    train("-m", "store=~/st", "hydra/launcher=basic", "steps=1")
    assert len(lmexp.load_runs(here / "home/st")) == 1 and not Path("~").exists()


@pytest.mark.parametrize("launcher", ["submitit_local", "joblib"])
def test_a_lost_job_fails_alone_while_the_others_finish(launcher, monkeypatch):
    monkeypatch.setattr("submitit.Job._results_timeout_s", 1)  # how long it hopes for a lost one
    Path("models").mkdir()
    shutil.copy(LSTM, "models/fatal.py")
    fate = (
        "__import__('os')._exit(9) if self.lstm.hidden_size == 4 else __import__('time').sleep(5)"
    )
    edit(
        "models/fatal.py",
        "        x = self.emb",
        f"        if self.training: {fate}\n        x = self.emb",
    )
    sweep = ("-m", f"hydra/launcher={launcher}", "model=fatal", "n_hidden=4,5", "steps=1")
    assert "1 run failed" in train(*sweep, status=1).stderr
    assert lmexp.load_runs().n_hidden.tolist() == [5]


def test_functions_in_overrides_work_when_python_leaves_out_asserts():
    run(training("-m", "seed=range(2)", "steps=1"), env=os.environ | {"PYTHONOPTIMIZE": "1"})
    assert sorted(lmexp.load_runs().seed) == [0, 1]


def test_env_set_reaches_the_runs_and_goes_afterwards():
    Path("models").mkdir()
    shutil.copy(LSTM, "models/mine.py")
    edit("models/mine.py", "nn.Embedding(vocab,", "nn.Embedding(int(os.environ['ROWS']),")
    edit("models/mine.py", "from torch", "import os\nfrom torch")
    sweep = "-m", "model=mine", "n_hidden=4", "steps=1"
    train(*sweep, "+hydra.job.env_set.ROWS=50")
    train(*sweep[1:], "+hydra.job.env_set.ROWS=51")
    assert abs(lmexp.load_runs().n_params.diff()[1]) == 32 and "ROWS" not in os.environ
    varying = "+hydra.job.env_set.ROWS=${hydra.job.num}"
    assert "only plain values" in train(*sweep, varying, status=1).stderr


def test_tune_says_how_to_write_a_range_of_whole_numbers():
    words = ["data.path=words.txt", "emb_dim=interval(2,9)"]
    assert "'emb_dim=int(interval(2,9))'" in launch(words, 1, kind="tune").stderr


def test_logged_progress_shows_the_loss(monkeypatch):
    monkeypatch.setattr("lmexp.workflows.progress.LOG_SECONDS", 0)
    assert re.search(r"% done, .* at training loss \d\.\d{3}", train().stderr)
