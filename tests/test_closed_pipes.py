"""A reader that has gone, as in `lmexp runs | head`, changes neither the work nor the status."""

import os
import subprocess
import sys

import pytest
from conftest import launch

import lmexp


def unread(*arguments, errors_too=False):
    """Run a module whose output goes to a pipe that is already closed."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:  # noqa: PTH123
        stderr = pipe if errors_too else subprocess.PIPE
        return subprocess.run([sys.executable, "-m", *arguments], stdout=pipe, stderr=stderr)


@pytest.mark.parametrize(("module", "unbuffered"), [("lmexp", ""), ("lmexp.challenge", "1")])
def test_help_ends_quietly(module, unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    done = unread(module, "--help")
    assert (done.returncode, done.stderr) == (0, b"")


def test_an_error_keeps_its_status():
    assert unread("lmexp", "runs", "--all", "--sweep=a", errors_too=True).returncode == 1


def test_a_challenge_is_judged_and_not_called_crowned():
    settings = ["data.path=words.txt", "steps=100", "evals=1", "workers=1"]
    launch([*settings, "lr=0.2"], kind="challenge")
    assert unread("lmexp.challenge", *settings, "lr=1e-6", errors_too=True).returncode == 3
    assert [challenge.outcome for challenge in lmexp.load_challenges()] == ["first", "worse"]
