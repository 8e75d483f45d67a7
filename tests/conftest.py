import gc
import io
import json
import os
import pickle
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from PIL import Image
from wandb_server import Server

from lmexp.data.files import BUNDLED
from lmexp.data.splits import from_words
from lmexp.errors import LmexpError
from lmexp.launch import app
from lmexp.package import PACKAGE
from lmexp.process import GC_THRESHOLD
from lmexp.store import Store, SweepKind

NAMES = BUNDLED.read_text().split()[::13]
LSTM = PACKAGE / "models/bundled/lstm.py"
TRAIN = [sys.executable, "-m", "lmexp.train"]

# No test may find the developer's wandb account, or reach wandb's hosts.
for variable in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[variable]
os.environ |= {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "NETRC": os.devnull,
    "OPENBLAS_NUM_THREADS": "1",
}
gc.set_threshold(GC_THRESHOLD)


def _remember(owner, method, key):
    """Each call gets a copy of the first one's answer."""
    real, answers = getattr(owner, method), {}

    def remembered(self, *arguments, **named):
        name = key(self), *arguments, *named.values()
        if name not in answers:
            answers[name] = pickle.dumps(real(self, *arguments, **named))
        return pickle.loads(answers[name])

    setattr(owner, method, remembered)


# Hydra parses the same files and overrides three times for each command, and composes it once only
# to find that no config sets hydra.mode. The commands that run as processes have Hydra as it is.
Plugins.instance()  # which executes the sources' modules again, and so makes their classes anew
for scheme in ("file", "pkg"):
    _remember(SourcesRegistry.instance().resolve(scheme), "load_config", lambda self: self.path)
_remember(OverridesParser, "parse_rule", lambda self: self.functions.functions["sort"])
Hydra.get_mode = lambda *_, **__: None
# Each composition would copy every registered config, although it only reads them.
ConfigStore.__deepcopy__ = lambda self, memo: self


@cache
def _default():
    return app.compose_spec([])


def spec_with(**changes):
    return _default().but(**changes)


def run(command, status=0, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, encoding="utf-8", timeout=240, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    # `wandb agent` sometimes prints a traceback of its own as it exits, after its last trial.
    before_exit = done.stderr.partition("Exception in thread wandb-ServiceFinalizer")[0]
    assert "Traceback" not in (before_exit if "agent" in command else done.stderr), done.stderr
    return done


def _small(arguments):
    given = {str(argument).partition("=")[0] for argument in arguments}
    small = {"data.path": "words.txt", "steps": 200}
    return [*(f"{k}={v}" for k, v in small.items() if k not in given), *map(str, arguments)]


def launch(arguments, status=0, kind="grid", verdicts=False, **options):
    """What a command line prints, and its status as the real command would give it.

    A challenge's outcome counts in that status only with `verdicts`.
    """
    out, err, code = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            ending = app.run(list(arguments), SweepKind(kind), **options)
            if verdicts and ending.challenge:
                code = ending.challenge.exit_status
        except LmexpError as error:
            print(f"Error: {error}", file=err)
            code = 1
        except SystemExit as end:  # after --help
            code = end.code
    assert code == status, out.getvalue() + err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def train(*arguments, status=0):
    """In this process, on ./words.txt at a small budget unless the arguments say otherwise."""
    return launch(_small(arguments), status)


def training(*arguments):
    """The same, as the command line of a process."""
    return [*TRAIN, *_small(arguments)]


def loaded(*arguments):
    return json.loads(cli(*arguments, "--format", "json").stdout)


def follow(command, status=0):
    """Run a command that lmexp has printed."""
    _, _, module, *arguments = shlex.split(command)
    return launch(arguments, status, kind=module.removeprefix("lmexp.").replace("train", "grid"))


def report(*options):
    """The page, with every figure built but none turned into pixels, which is most of the time."""
    blank = io.BytesIO()
    Image.new("RGB", (8, 8)).save(blank, "tiff")
    with patch("lmexp.reporting.html.exhibit.render", lambda *_: blank.getvalue()):
        cli("report", *options)
    return Path("report.html").read_text("utf-8")


def latest():
    """The id of the latest sweep's first run."""
    return Store("runs").sweep().stages["grid"][0]


def editable_copy():
    """`python -m` prefers a copy of lmexp that is in the current folder."""
    for name in ("lmexp", "conf", "sweeps"):
        shutil.copytree(PACKAGE.parent / name, name)
    kernels = "training/engines/mlp/fused"  # which Numba would compile again in another place
    Path("lmexp", kernels, "__init__.py").write_text(f"__path__ = [{str(PACKAGE / kernels)!r}]")


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), "utf-8")


def lmexp_process(*arguments, **options):
    return run([sys.executable, "-m", "lmexp", *arguments], **options)


def cli(*arguments):
    """The `lmexp` command in this process, which is quicker. Bad input raises LmexpError."""
    from typer.testing import CliRunner

    from lmexp.cli import app as commands

    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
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
def here(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in a folder of its own that holds words.txt."""
    monkeypatch.chdir(with_words(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("home")))  # it trusts nothing
    return tmp_path


@pytest.fixture(scope="session")
def data():
    return from_words(NAMES, 42)


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A store with one finished sweep, and what its command printed. Tests only read it."""
    folder = with_words(tmp_path_factory.mktemp("swept"))
    with chdir(folder):
        done = train("-m", "block_size=1,2,3", "seed=0,1,2", "steps=1500")
    return folder / "runs", done


@pytest.fixture
def stored(swept):
    shutil.copytree(swept[0], "runs")


@pytest.fixture
def server(monkeypatch):
    """A stand-in for wandb's server, which this test's commands are logged in to."""
    with Server() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "1")  # wandb drops fractions
        yield server
        server.shutdown()
