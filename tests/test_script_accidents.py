"""What an ordinary script does by accident gives no wrong score, old result or leak."""

import math
import os
import sys
from pathlib import Path

import pytest
from conftest import cli
from test_script_readings import readings_of
from test_scripts import challenge, last_challenge, project, scores, shell, train, write

import lmexp
from lmexp.commands.readings import NoScore
from lmexp.commands.secrets import Secrets
from lmexp.commands.template import Template
from lmexp.launch.scripts import with_values_kept

__all__ = ["project"]  # the fixture


@pytest.mark.parametrize(
    ("text", "metric"),
    [
        ("val loss 4.1\nFinal val loss: 2.1", "val_loss"),
        ("loss (val): 1.4\nloss (train): 1.2", "loss"),
        ("Top 1 accuracy 70.5, Top 5 accuracy 90.5", "accuracy"),
    ],
)
def test_a_score_is_not_guessed_among_several(text, metric):
    with pytest.raises(NoScore):
        readings_of(text).name_for(metric)


@pytest.mark.parametrize(
    ("text", "metric", "value"),
    [
        ("val loss 4.1\nFinal val loss: 2.1", "^val_loss", 4.1),
        ("initial val loss 4.1\nval loss: 2.1", "val_loss", 2.1),
        ("loss (val): 1.4, loss (train): 1.2", "val_loss", 1.4),
        ("accuracy: 71.5\naccuracy: 100%|####| 9/9", "accuracy", 71.5),
        ("Namespace(loss=None)\nval loss 1.5", "loss", 1.5),
        ("val loss 1.5, val loss 1.5", "val_loss", 1.5),
    ],
)
def test_the_score_is_the_one_that_is_meant(text, metric, value):
    assert readings_of(text).latest(metric) == value


@pytest.mark.parametrize("missing", ["NA", "None", "null", "N/A"])
def test_a_missing_last_value_is_not_replaced_by_an_earlier_one(missing):
    readings = readings_of(f"val_loss: 2.0\nval_loss: {missing}")
    assert math.isnan(readings.latest("val_loss"))


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("echo 'Traceback (most recent call last):'", "failed"),
        ("sh -c 'kill -9 $$'", "failed"),
        ("echo 'Exception ignored in: x'; echo 'Traceback (most recent call last):'", "finished"),
        ("echo 'Traceback (most recent call last):'; echo loss 1.0", "finished"),
    ],
)
def test_a_wrapper_cannot_hide_a_crash(ending, status):
    command = shell(f"echo loss 2.0\n{ending}\necho done")
    train("metric=loss", command=command, status=int(status == "failed"))
    assert list(lmexp.load_runs().status) == [status]


@pytest.mark.parametrize(
    "line", ["cd $HOME/project", 'cd "${HOME}"/project', "# Path.home() / 'project'"]
)
def test_a_path_from_the_home_folder_is_no_back_door(line, project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.parent))
    command = shell(f"{line}\necho loss 1")
    assert "Make that path relative" in train("metric=loss", command=command, status=1).stderr


def test_a_variable_that_leads_through_a_link_is_no_back_door(project, monkeypatch):
    link = project.parent / "link"
    link.symlink_to(project)
    monkeypatch.setenv("PATH", f"{link}/bin{os.pathsep}{os.environ['PATH']}")
    write("bin/fit", '#!/bin/sh\necho "loss 3.00$1"')
    Path("bin/fit").chmod(0o755)
    challenge("metric=loss", command=["fit", "{seed}"])
    write("bin/fit", '#!/bin/sh\necho "loss 4.00$1"')
    challenge("force=true", command=["fit", "{seed}"], status=3)
    assert last_challenge().gain == pytest.approx(-1, abs=0.01)


def test_a_project_that_is_imported_from_above_is_no_back_door(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project.parent))
    write("mine.py", "")
    write("train.py", "from project import mine\nprint('loss', int('lmexp-copy' in mine.__file__))")
    train("metric=loss", command=[sys.executable, "-S", "train.py", "{seed}"])
    assert scores() == [1]


def test_a_script_outside_the_project_counts_with_the_code_that_it_reaches(project):
    write("../other/run.sh", '. "$(dirname "$0")/level.sh"; echo "loss $level.00$1"')
    write("../other/level.sh", "level=3")
    command = ["sh", str(project.parent / "other/run.sh"), "{seed}"]
    challenge("metric=loss", command=command)
    write("../other/level.sh", "level=2")
    train("metric=loss", command=command)
    assert scores() == [2]
    assert "level.sh has changed" in challenge(command=command, status=1).stderr


def test_a_variable_that_the_script_reads_counts_in_the_id(monkeypatch):
    command = shell('echo "loss $LEVEL, in job $SLURM_JOB_ID"')
    for level in (3, 2):
        monkeypatch.setenv("LEVEL", str(level))
        train("metric=loss", command=command)
        assert scores() == [level]
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert "0 runs to train" in train("metric=loss", command=command).stderr


@pytest.mark.parametrize("key", ["from-the-environment", "hf_" + "a" * 34])
def test_a_key_in_the_command_is_refused(key, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "from-the-environment")
    done = train("metric=loss", command=[*shell("echo loss 1"), f"--token={key}"], status=1)
    assert "secret" in done.stderr and key not in done.stderr
    stored = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert key.encode() not in stored


@pytest.mark.parametrize(
    "line", ["A=the-hidden-one # mine", '{"a": "the-hidden-one", "b": 1}', "A='the hidden one'"]
)
def test_every_value_of_a_secret_file_is_hidden(line):
    write(".env", line)
    shown = Secrets({}, [Path(".env")]).hidden_in(b"the-hidden-one, the hidden one")
    assert b"[secret]" in shown


@pytest.mark.parametrize(
    ("metric", "before", "after"), [("accuracy", "0.81", "78.0"), ("error", "19.0", "0.22")]
)
def test_other_units_win_no_crown(metric, before, after):
    challenge(f"metric={metric}", command=shell(f'echo "{metric} {before}0$1"'))
    done = challenge(command=shell(f'echo "{metric} {after}0$1"'), status=1)
    assert "fractions and percentages" in done.stderr
    assert last_challenge().outcome == "first"


def test_a_loops_log_in_its_own_folder_changes_no_id():
    write("measured/results.csv", "3")
    command = shell("echo loss $(cat measured/*)")
    train("metric=loss", command=command)
    write("experiments/results.tsv", "first")
    write("experiments/loop.log", "first")
    assert "0 runs to train" in train("metric=loss", command=command).stderr
    assert scores() == [3]


def test_a_plain_metric_gets_no_quotes_for_printed_commands():
    arguments = ["metric=val/loss", "metric=true"]
    kept = with_values_kept(arguments, Template.of(["sh"]))
    assert kept == ["metric=val/loss", "metric='true'"]


def test_no_run_resumes_from_what_another_left_outside_the_project(project):
    saved = project.parent / "scratch" / "weights"
    command = shell(f"mkdir -p {saved.parent}\necho x >> {saved}\necho loss 1")
    for _ in range(2):  # before the folder exists, and after
        assert "outside its copy" in train("metric=loss", command=command, status=1).stderr
    assert lmexp.load_runs().empty

    log = project.parent / "scratch" / "train.log"
    train("metric=loss", command=shell(f"echo x >> {log}\necho loss 1"))
    assert list(lmexp.load_runs().status) == ["finished"]


def test_a_loops_journal_in_yaml_is_no_source_unless_the_script_names_it():
    write("experiments.yaml", "- first")
    write("runs.yaml", "width: 1")
    command = shell("test -f runs.yaml && echo loss 1")
    train("metric=loss", command=command)
    write("experiments.yaml", "- first\n- second")
    assert "0 runs to train" in train("metric=loss", command=command).stderr
    cli("restore", lmexp.load_runs().id[0])
    assert "second" in Path("experiments.yaml").read_text()
    write("runs.yaml", "width: 2")
    assert "1 run to train" in train("metric=loss", command=command).stderr
