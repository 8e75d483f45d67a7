"""A user's own command under the workflows. The scripts are awk and sh, which start at once."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from conftest import launch, wait_until
from hydra.core.config_store import ConfigStore

import lmexp
from lmexp.cli.restore import restore
from lmexp.commands.selection import PACKAGES
from lmexp.errors import LmexpError
from lmexp.store import Store, snapshots

# Its loss is lowest at lr=0.04, falls with the width up to 128, and has a little noise from seeds.
MODEL = """BEGIN {
    if (lr > 1) { print "overflow"; exit 1 }
    srand(seed + 1); rand()
    loss = 2 + 0.1 * log(lr / 0.04)^2 + (width < 128 ? 0.2 : 0) + 0.002 * rand() + OFFSET
    printf "step 1: train loss 9.0, val loss 9.0\\n"
    printf "step 2: train loss 1.0, val loss %.5f\\n", loss
    printf "Accuracy: %.3f%%\\n", 100 - 10 * loss
}
"""
AWK = [
    "awk",
    "-v",
    "seed={seed}",
    "-v",
    "lr={lr=0.02}",
    "-v",
    "width={width=128}",
    "-f",
    "model.awk",
]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    (tmp_path / "copies").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "copies"))
    monkeypatch.setattr("tempfile.tempdir", None)
    write_model()
    return folder


def write_model(offset=0.0):
    Path("model.awk").write_text(MODEL.replace("OFFSET", str(offset)))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def train(*overrides, command=AWK, status=0):
    return launch([*overrides, "--", *command], status)


def challenge(*overrides, command=AWK, status=0):
    return launch([*overrides, "--", *command], status, kind="challenge", verdicts=True)


def test_a_command_leaves_no_config_behind_in_hydra():
    train("metric=val_loss")
    assert "slurm.yaml" not in ConfigStore.instance().list("hydra/launcher")


def shell(text):
    write("train.sh", text)
    return ["sh", "train.sh", "{seed}"]


def scores():
    return list(lmexp.load_runs(sweep="latest").score)


def last_challenge():
    return lmexp.load_challenges()[-1]


def test_a_settled_sweep_finds_the_rate_and_speaks_of_the_users_metric():
    done = train("-m", "width=64,128,256", "settle=true", "metric=accuracy")
    answer = lmexp.recommend()
    assert answer.settled and answer.settings["width"] == 128 and answer.settings["lr"] == 0.04
    assert answer.val_nll == pytest.approx(80, abs=0.03)
    assert "count seeds only" in done.stdout and "ε is 0.4" in done.stdout
    (curve,) = lmexp.plateau("width")
    assert curve.plateau == 128 and curve.values[0].val_nll < curve.values[1].val_nll
    for word in ("NLL", "n-gram", "nats", "parameters", "loss"):
        assert word not in done.stdout + done.stderr + curve.summary
    with pytest.raises(LmexpError, match="your own command"):
        lmexp.load_model()


def test_the_champion_is_the_code_as_it_was():
    write("loop.sh", "python -m lmexp.challenge -- awk -f model.awk >> results.tsv")
    challenge("metric=val_loss", "lr=0.04")
    write("results.tsv", "first")
    write("run.log", "first")
    write("loop.sh", "python -m lmexp.challenge note=x -- awk -f model.awk >> results.tsv")
    assert "nothing has changed" in challenge("lr=0.04", status=3).stdout
    assert last_challenge().runs_trained == 0

    write_model(offset=-0.1)
    verdict = challenge("lr=0.04", "force=true").stdout  # which runs the champion again
    assert "Better: it lowers the val_loss by 0.100" in verdict and "+++ model.awk" in verdict
    assert lmexp.compare(lmexp.load_challenges()[0].sweep, "champion").gain == pytest.approx(0.1)

    write_model(offset=0.3)
    write("results.tsv", "first, second")
    assert "Worse" in challenge("lr=0.04", "revert=true", status=3).stdout
    assert last_challenge().runs_trained == 1
    assert "+ -0.1" in Path("model.awk").read_text()
    assert Path("results.tsv").read_text() == "first, second"
    assert "metric=val_loss" in challenge("metric=accuracy", status=1).stderr


def test_the_champion_runs_again_on_changed_data():
    command = shell('echo "loss: $(cat data/level.csv).00$1"')
    write("data/level.csv", "3")
    verdict = challenge("metric=loss", command=command).stdout
    assert "the rates were the script's own" in verdict
    write("data/level.csv", "2")
    verdict = challenge(command=command, status=3).stdout
    assert "Same" in verdict and "(data/level.csv), so the champion has run again" in verdict


def test_a_crash_at_a_high_rate_only_is_divergence():
    train("-m", "lr=0.04,2", "metric=val_loss")
    assert list(lmexp.load_runs(sweep="latest").status) == ["finished", "diverged"]
    challenge("metric=val_loss", command=[word.replace("0.02", "2") for word in AWK])
    assert last_challenge().val_nll == pytest.approx(2, abs=0.02)


def test_a_run_that_fails_is_not_scored_by_what_it_printed():
    command = [*shell('echo "loss: 1.0"; echo "no such tensor" >&2; exit 2'), "{lr=0.1}"]
    assert "| no such tensor" in train("metric=loss", command=command, status=1).stderr
    assert list(lmexp.load_runs().status) == ["failed"]
    train("metric=val_loss", command=shell('echo "val_loss: 1.0 loss: 2.0"; echo "loss: nan"'))
    assert list(lmexp.load_runs(sweep="latest").status) == ["diverged"]


def test_a_script_that_ignores_its_seed_is_refused():
    write("train.py", "import os\n\ntorch.manual_seed(1337 + offset)\n")
    error = train("metric=loss", command=["sh", "train.py"], status=1).stderr
    assert "line 3 of train.py" in error and '(int(os.environ["LMEXP_SEED"]) + offset)' in error

    command = shell('echo "seed $1, time $$, loss: 1.5"')
    assert "very same scores" in challenge("metric=loss", command=command, status=1).stderr
    assert len(Store("runs").run_ids()) == 3
    command = [*shell('echo "loss: $2.5"'), "{kind}"]
    train("-m", "kind=1,9", "seed=0,1", "metric=loss", command=command)
    assert not lmexp.recommend().settled and lmexp.plateau("kind")[0].winner is None


def test_rounding_cannot_crown_an_edit_that_only_tips_the_last_digit():
    noise = 'echo "train loss: 1.$1"; '
    challenge("metric=accuracy", "eps=0.1", command=shell(noise + 'echo "Accuracy: 97%"'))
    done = challenge("eps=0.1", command=shell(noise + 'echo "Accuracy: 98%"'), status=3)
    assert last_challenge().outcome == "undecided" and "rounding to 1" in done.stdout
    challenge("eps=0.1", command=shell(noise + 'echo "Accuracy: 99%"'))


@pytest.mark.parametrize(
    "value", ["a b; $(x) 'q\" {seed} é", "True", "None", "[1, 2]", "${HOME}\\"]
)
def test_a_value_stays_one_argument_as_typed(value):
    command = [*shell('printf "%s" "$2" > "$3/seen"; echo loss $#'), "{model}", "{out}", "${x}"]
    train(f"model={value}", "metric=loss", command=command)
    (seen,) = Path("runs/results").glob("*/files/out/seen")
    assert seen.read_text() == value and scores() == [4]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["metric=val_loss", "steps=5"], "does not use steps"),
        (["metric=loss"], "'train loss', 'val loss'"),
        (["metric=bpb"], "It gave: 'train loss', 'val loss', 'Accuracy'"),
        (["metric=step"], "maximize=true"),
        ([], "metric=val_loss"),
    ],
)
def test_bad_input_is_refused(overrides, message):
    assert message in train(*overrides, status=1).stderr


def test_what_a_run_writes_stays_with_it():
    write("data/small.csv", "1")
    Path("data/cache.bin").write_bytes(bytes(2**21))
    Path("ckpt.pt").write_bytes(bytes(2**21))
    command = shell(
        "echo loss $(cat data/small.csv marker ckpt.pt data/cache.bin 2>/dev/null | wc -c).$1\n"
        "echo 22 | tee marker ckpt.pt data/cache.bin >> data/small.csv\n"
        "head -c 9000000 /dev/zero > large"
    )
    done = train("-m", "seed=1,2", "metric=loss", command=command)
    assert "ckpt.pt and data/cache.bin changed during a run" in done.stderr
    assert scores() == [1.1, 1.2]
    assert Path("data/small.csv").read_text() == "1" and Path("ckpt.pt").stat().st_size == 2**21
    assert "0 runs to train" in train("-m", "seed=1,2", "metric=loss", command=command).stderr
    assert len(list(Path("runs").rglob("marker"))) == 2 and not list(Path("runs").rglob("large"))
    assert not list(Path("../copies").iterdir())


def test_secrets_reach_the_script_and_not_the_store(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "from-the-environment")
    write(".env", "PASSWORD=from-the-file\n")
    write("credentials.json", '{"a": "in-the-credentials"}')
    command = shell("cat .env; env; cp .env copy.txt; echo; echo loss $(wc -c < .env)")
    train("metric=loss", command=command)
    assert scores() == [23]
    stored = b"".join(path.read_bytes() for path in Path("runs").rglob("*") if path.is_file())
    for secret in (b"from-the-environment", b"from-the-file", b"in-the-credentials"):
        assert secret not in stored


def test_no_back_door_leads_to_todays_code(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{project}/src{os.pathsep}{project.parent}/shared")
    write("../shared/helper.py", "import further")
    write("../shared/further.py", "")
    write("src/mine.py", "LOSS = 3")
    write("train.py", "import sys, helper, mine\nprint('loss', mine.LOSS + int(sys.argv[1]) / 1e3)")
    command = [sys.executable, "-S", str(project / "train.py"), "{seed}"]
    challenge("metric=loss", command=command)
    write("src/mine.py", "LOSS = 4")
    challenge("force=true", command=command, status=3)
    assert last_challenge().gain == pytest.approx(-1, abs=0.01)

    write("../shared/further.py", "changed = True")
    assert "further.py has changed" in challenge(command=command, status=1).stderr
    write("train.py", f"import sys\nsys.path.append('{project}/src')")
    assert "Make that path relative" in challenge(command=command, status=1).stderr


def test_an_editable_install_leads_into_the_copy(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (site,) = Path(".venv/lib").glob("*/site-packages")
    write(site / "mine.pth", f"{project}/code\n")
    write("code/mine.py", "")
    write("train.py", "import mine\nprint('loss', int('lmexp-copy' in mine.__file__))")
    train("metric=loss", command=[".venv/bin/python", "train.py", "{seed}"])
    assert scores() == [1]


def test_a_stored_command_must_once_have_been_the_users(monkeypatch, tmp_path):
    challenge("metric=val_loss", "lr=0.04")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    write_model(offset=1)
    assert "never yours" in challenge("lr=0.04", status=1).stderr
    challenge("lr=0.04", "trust_source=true", status=3)


def test_max_cost_counts_seconds():
    challenge("metric=loss", "max_cost=1.5", command=shell('echo "loss: 3.00$1"'))
    done = challenge(command=shell('sleep 2; echo "loss: 1.00$1"'), status=1)
    assert "times the seconds of the first champion" in done.stdout


def test_workers_get_their_own_gpu_and_threads(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setattr("lmexp.machine.cores", lambda: 6)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    command = shell('echo "loss $CUDA_VISIBLE_DEVICES$OMP_NUM_THREADS"')
    lmexp.run_sweep(seed=[0, 1], workers=2, metric="loss", command=" ".join(command))
    assert sorted(scores()) == [43, 73]


def test_another_launcher_runs_a_command():
    train("-m", "width=64,128", "metric=val_loss", "hydra/launcher=basic")
    assert scores()[0] - scores()[1] == pytest.approx(0.2)


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it needs setsid")
@pytest.mark.parametrize("ending", ["timeout", signal.SIGINT, signal.SIGKILL])
def test_no_child_outlives_its_run(ending, tmp_path, monkeypatch):
    pids = tmp_path / "pids.log"
    monkeypatch.setenv("PIDS", str(pids))
    command = shell('setsid sleep 200 & echo $$ $! > "$PIDS.new"; mv "$PIDS.new" "$PIDS"; wait')
    if ending == "timeout":
        done = train("metric=loss", "timeout=2", command=command, status=1)
        assert "ran past timeout=2" in done.stderr
    else:
        words = [sys.executable, "-X", "importtime", "-m", "lmexp.train", "metric=loss", "--"]
        with (tmp_path / "imports").open("w") as imports:
            process = subprocess.Popen([*words, *command], stderr=imports)
        wait_until(pids.exists)
        process.send_signal(ending)
        process.wait()
        assert " torch\n" not in (tmp_path / "imports").read_text()
    wait_until(lambda: not any(_is_alive(int(pid)) for pid in pids.read_text().split()))


def test_a_script_that_only_logs_to_wandb_is_scored():
    write(
        "train.py",
        "import os, wandb\nrun = wandb.init()\n"
        "for value in (0.1, 0.73125): run.log({'val/acc': value})\n"
        "open('group.txt', 'w').write(run.group)\nrun.finish()",
    )
    train("metric=val/acc", command=[sys.executable, "train.py", "{seed}"])
    assert scores() == [0.73125] and list(lmexp.load_history().score) == [0.1, 0.73125]
    (group,) = Path("runs").rglob("group.txt")
    assert group.read_text() == json.loads(next(Path("runs/sweeps").iterdir()).read_text())["id"]


def test_restore_reaches_the_whole_repository_and_can_be_undone(monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    write(".gitignore", "local.yaml")
    write("local.yaml", "as it was")
    Path("experiments").mkdir()
    monkeypatch.chdir("experiments")
    train("metric=val_loss", command=[*AWK[:-1], "../model.awk"])
    write("../model.awk", "edited")
    write("../local.yaml", "edited")
    restore(Store("runs").run_ids()[0])
    assert "BEGIN" in Path("../model.awk").read_text()
    assert Path("../local.yaml").read_text() == "edited"
    restore(next(Path("runs/backups").iterdir()).name)
    assert Path("../model.awk").read_text() == "edited"


def test_only_plain_paths_to_data_count_outside_the_project(project):
    write("../shared/level.csv", "3")
    write("../shared/notes.txt", "")
    comment = f"# a // b, / and {project.parent} are no data, nor ../"
    command = shell(f"{comment}\necho loss $(cat ../shared/level.csv)")
    train("metric=loss", command=command)
    store = Store("runs")
    snapshot = snapshots.of_run(store, store.find(store.run_ids()[0]))
    assert snapshot.data.keys() - {PACKAGES} == {"../shared/level.csv"} and scores() == [3]
