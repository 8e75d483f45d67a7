import os
import subprocess
import sys
import time
from functools import cache

import pytest

from lmexp.data.corpus import BUNDLED
from lmexp.data.dataset import from_words
from lmexp.launch.app import compose_spec

NAMES = BUNDLED.read_text().split()[::13]
TRAIN = [sys.executable, "-m", "lmexp.train"]

# No test may find the developer's wandb account, or reach wandb's hosts.
for variable in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[variable]
os.environ |= {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "NETRC": os.devnull,
}


@cache
def _default():
    return compose_spec([])


def spec_with(**changes):
    return _default().but(**changes)


def run(command, status=0, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, encoding="utf-8", timeout=240, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def train(*arguments, **options):
    """The real command, on ./words.txt at a small budget unless the arguments say otherwise."""
    return run(training(*arguments), **options)


def training(*arguments):
    given = {str(argument).partition("=")[0] for argument in arguments}
    small = {"data.path": "words.txt", "steps": 200}
    return [*TRAIN, *(f"{k}={v}" for k, v in small.items() if k not in given), *arguments]


def lmexp_process(*arguments, **options):
    return run([sys.executable, "-m", "lmexp", *arguments], **options)


def cli(*arguments):
    """The `lmexp` command in this process, which is quicker. Bad input raises LmexpError."""
    from typer.testing import CliRunner

    from lmexp.cli import app

    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def with_words(folder):
    (folder / "words.txt").write_text("\n".join(NAMES))
    return folder


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Each test works in a folder of its own that holds words.txt."""
    monkeypatch.chdir(with_words(tmp_path))
    return tmp_path


@pytest.fixture(scope="session")
def data():
    return from_words(NAMES, 42)


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A store with one finished sweep, and what its command printed. Tests only read it."""
    folder = with_words(tmp_path_factory.mktemp("swept"))
    done = train("-m", "block_size=1,2,3", "seed=0,1,2", "steps=1500", cwd=folder)
    return folder / "runs", done
