"""Real processes, real signals, and stores in a bad way."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from conftest import LSTM, cli, edit, loaded, run, train, training, wait_until

import lmexp
from lmexp.errors import LmexpError
from lmexp.execution import computing, workers
from lmexp.store.folder import Store


@pytest.fixture
def start():
    started = []

    def starter(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(psutil.Popen(training(*arguments), start_new_session=True, **pipes))
        return started[-1]

    yield starter
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def files(pattern, store="runs"):
    return {path.relative_to(store): path.read_bytes() for path in Path(store).glob(pattern)}


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_ctrl_c_stops_everything_and_says_how_to_go_on(start, engine):
    options = (f"engine={engine}", "workers=2", "checkpoint_seconds=0.1", "wandb.mode=offline")
    process = start("-m", "seed=0,1", "steps=50000000", *options)
    wait_until(lambda: len(list(Path().glob("runs/work/*.checkpoint"))) == 2)
    wait_until(lambda: list(Path().glob("runs/wandb/offline-run*")))
    children = process.children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=2)[1]
    assert process.returncode == 130 and "Traceback" not in errors and "same command" in errors
    assert children and not alive(psutil.wait_procs(children, 1)[1])


def test_after_kill_9_only_the_missing_runs_are_trained(start):
    sweep = ("-m", "seed=range(60)", "steps=1000")
    for reached in (1, 12):
        process = start(*sweep)
        wait_until(lambda n=reached: len(list(Path().glob("runs/results/*"))) >= n)
        process.kill()
        process.wait()
        assert len(lmexp.load_runs()) == len(list(Path().glob("runs/results/*")))
    before, stored = files("results/*/*"), len(lmexp.load_runs())
    assert stored < 60 and f"train, {stored} already" in train(*sweep).stderr
    assert before.items() < files("results/*/*").items() and len(lmexp.load_runs()) == 60


@pytest.mark.parametrize("kind", ["steps=30000", "steps=500 model=lstm n_hidden=8"])
def test_a_killed_run_resumes_to_the_same_bits(start, kind):
    options = (*kind.split(), "optimizer=adamw", "dropout=0.1")
    process = start(*options, "checkpoint_seconds=0.05")
    wait_until(lambda: list(Path().glob("runs/work/*.checkpoint")))
    process.kill()
    process.wait()
    assert "from its checkpoint" in train(*options).stderr
    train(*options, "store=whole")
    for name in ("weights.safetensors", "history.json"):
        assert files(f"results/*/{name}") == files(f"results/*/{name}", "whole") != {}
    assert not files("work/*.checkpoint")


@pytest.mark.parametrize("kind", ["engine=reference", "model=lstm", "lr=auto"])
def test_a_stopped_run_resumes_in_any_fold_with_its_average_and_best(kind, monkeypatch):
    options = [kind, "n_hidden=8", "steps=60", "evals=3", "data.folds=3", "average=true"]
    options += ["early_stop=true", "dropout=0.1", "finder.repeats=1", "finder.stop=10"]
    train(*options, "store=whole")
    advance = computing.advance

    def fail_in_second_fold(runs, stack):
        if runs[0].data.later_folds == () and runs[0].step >= 30:
            raise LmexpError("stop")
        advance(runs, stack)

    with monkeypatch.context() as patch:
        patch.setattr(computing, "advance", fail_in_second_fold)
        train(*options, "checkpoint_seconds=1e-9", status=1)
    assert "from its checkpoint at step 90" in train(*options).stderr
    for name in ("weights.safetensors", "words.safetensors", "history.json"):
        assert files(f"results/*/{name}") == files(f"results/*/{name}", "whole") != {}


def test_ctrl_c_gives_a_settling_sweeps_answer_so_far(start):
    process = start("-m", "steps=100,200,90000000", "settle=true", "workers=3", "evals=1")
    wait_until(lambda: len(list(Path().glob("runs/results/*"))) == 2)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=5)
    assert process.returncode == 130 and "Traceback" not in errors
    assert "Use steps=200" in output and "Not settled. It was interrupted" in output
    assert not loaded("recommend")["settled"] and files("work/*.checkpoint")


def test_a_worker_that_dies_fails_its_own_run_only(monkeypatch):
    monkeypatch.setattr(workers, "PROCESS_WORTH_SECONDS", 0)
    Path("models").mkdir()
    shutil.copy(LSTM, "models/fatal.py")
    fatal = "if self.training and self.lstm.hidden_size == 5: __import__('os')._exit(9)"
    edit("models/fatal.py", "        x = self.emb", f"        {fatal}\n        x = self.emb")
    done = train("-m", "model=fatal", "n_hidden=4,5", "steps=2", "workers=2", status=1)
    assert "worker process died" in done.stderr
    assert [row["status"] for row in loaded("runs")] == ["finished", "failed"]


def test_overlapping_sweeps_store_each_run_once(start, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")  # which logs a run each time it is trained
    both = [start("-m", f"seed={seeds}", "steps=20000") for seeds in ("0,1,2,3", "3,2,1,4")]
    assert [process.wait(120) for process in both] == [0, 0]
    assert sorted(lmexp.load_runs().seed) == [0, 1, 2, 3, 4]
    assert len(list(Path().glob("runs/wandb/offline-run*"))) == 5


def test_a_disk_that_fills_keeps_the_old_result_under_force():
    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    train()
    before = files("results/*/*")
    done = run(training("force=true"), status=1, preexec_fn=small_files_only)
    assert "Cannot write to the store" in done.stderr and files("results/*/*") == before
    assert "1 run to train" in train("force=true").stderr
    assert files("results/*/*").keys() == before.keys()


def test_a_read_only_store_can_be_read_and_refuses_writes(swept, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    store = Store(swept[0])
    for method in ("write_bytes", "mkdir", "rename"):  # permissions would not stop root
        monkeypatch.setattr(Path, method, refuse)
    assert "verdict" in cli("plateau", "block_size", "--store", store.root).stdout
    with pytest.raises(LmexpError, match=r"Read-only file system.*store=DIR"):
        store.save_sweep(store.sweep())


def test_a_result_caught_between_two_renames_is_still_there():
    train()
    (folder,) = Path().glob("runs/results/*")
    folder.rename(folder.with_suffix(".old"))
    assert lmexp.load_runs().id.tolist() == [folder.name]
    train("force=true")
    assert list(Path().glob("runs/results/*")) == [folder]


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors", "history.json"])
def test_a_corrupt_run_is_named_skipped_and_retrained(swept, name):
    shutil.copytree(swept[0], "runs")
    victim = next(Path().glob(f"runs/results/*/{name}"))
    victim.write_bytes(victim.read_bytes()[:-40] + b"0" * 40)
    listed = cli("runs", "--format", "csv")
    assert victim.parent.name in listed.stderr and victim.parent.name not in listed.stdout
    assert "1 run to train" in train(*Store("runs").sweep().command).stderr
    assert len(lmexp.load_runs()) == 9


def test_a_briefly_blocked_rename_loses_nothing_and_no_lock_file_stays(monkeypatch):
    rename, refused = Path.replace, []

    def blocked_once(old, new):
        if old not in refused:
            refused.append(old)
            raise PermissionError(errno.EACCES, "Access is denied")
        return rename(old, new)

    monkeypatch.setattr(Path, "replace", blocked_once)
    train("-m", "seed=0,1")
    assert any(path.suffix == ".new" for path in refused)
    assert len(lmexp.load_runs()) == 2 and not list(Path("runs/work").iterdir())


def test_a_large_stack_fits_in_few_open_files():
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, allowed[1]))
    try:
        train("-m", "seed=range(300)", "engine=stacked", "steps=1", "n_hidden=2", "block_size=1")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, allowed)
    assert len(Store("runs").run_ids()) == 300


@pytest.mark.parametrize("part", ["", "sweeps", "sweeps/*", "results", "results/*", "results/*/w*"])
def test_an_unreadable_store_says_permission_denied(swept, part):
    with tempfile.TemporaryDirectory() as folder:
        store = Path(shutil.copytree(swept[0], Path(folder, "runs")))
        Path(folder).chmod(0o755)
        assert len(lmexp.load_runs(store, sweep="latest")) == 9
        (next(store.glob(part)) if part else store).chmod(0)
        user = os.geteuid()
        os.seteuid(user or 65534)  # nothing stops root
        try:
            with pytest.raises(LmexpError, match="permission denied"):
                lmexp.load_runs(store, sweep="latest")
        finally:
            os.seteuid(user)


def test_a_run_that_took_a_while_is_on_the_disk_before_it_is_published(swept, monkeypatch):
    source, synced = Store(swept[0]), []
    run_ = replace(source.run(source.run_ids()[0]), seconds=1.0)
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append(Path(f"/proc/self/fd/{fd}").readlink())
    )
    Store("runs").publish(run_, {"history.json": b"{}"})
    *files_, draft, results = synced
    assert {path.name for path in files_} == {"history.json", "run.json"}
    assert (draft.suffix, results.name) == (".new", "results")
