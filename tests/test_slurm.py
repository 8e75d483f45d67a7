"""A sweep that ends early cancels its array, on a stand-in for a cluster that starts no job."""

import math
import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import train, training, wait_until

from lmexp.workflows.batches import BatchRunner

ARRAY_ID = "4711"
# sbatch prints the array's id. sacct gives its waiting tasks one line, and scancel prints nothing.
COMMANDS = {
    "sbatch": f'echo "Submitted batch job {ARRAY_ID}"',
    "sacct": "echo 'JobID|State|NodeList'\n"
    f"echo '{ARRAY_ID}_[0-1%2]|PENDING|None assigned'\n"
    "touch polled",
    "scancel": 'echo "$@" >> cancelled',
    "srun": "exit 1",  # submitit looks for it to tell that there is a cluster
}
SLURM = ("-m", "hydra/launcher=slurm", "n_hidden=4,8", "steps=2")


@pytest.fixture(autouse=True)
def cluster(here, monkeypatch):
    for name, script in COMMANDS.items():
        (here / name).write_text(f"#!/bin/sh\n{script}\n")
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")


def test_ctrl_c_cancels_the_array():
    with subprocess.Popen(training(*SLURM), stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: Path("polled").exists() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in said, said
    assert Path("cancelled").read_text().split() == [ARRAY_ID]


def test_a_spent_budget_cancels_the_array(monkeypatch):
    def spend_once_submitted(runner):
        runner.deadline = 0 if Path("polled").exists() else math.inf
        check_budget(runner)

    check_budget = BatchRunner.check_budget
    monkeypatch.setattr(BatchRunner, "check_budget", spend_once_submitted)
    train("-m", "n_hidden=4,8", "steps=2")  # a budget waits for a first model
    assert "budget" in train(*SLURM, "settle=true").stdout
    assert Path("cancelled").read_text().split() == [ARRAY_ID]
