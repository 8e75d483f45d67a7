"""A run that hangs is ended, wherever it hangs, and a budget does not wait for it without end."""

import sys
from pathlib import Path

import pytest
from conftest import launch, run, train

from lmexp.execution import alarm
from lmexp.store import Store

# Summing an endless iterator holds the GIL and hears no signal.
MODEL = """import itertools, time
from torch import nn
AT_IMPORT
class Model(nn.Module):
    def __init__(self, vocab, block_size=1, hangs_at: int = 0, pause: float = 0.0):
        super().__init__()
        self.table = nn.Embedding(vocab, vocab)
        self.hangs_at, self.pause = hangs_at, pause
        self.calls = itertools.count(1)
    def forward(self, context):
        if next(self.calls) == self.hangs_at:
            time.sleep(self.pause) if self.pause else sum(itertools.repeat(0))
        return self.table(context[:, -1])
"""


@pytest.fixture(autouse=True)
def model(monkeypatch):
    monkeypatch.setattr(alarm, "LEAST_LOADING_SECONDS", 3.0)
    Path("models").mkdir()
    write_model()


def write_model(at_import=""):
    Path("models/mine.py").write_text(MODEL.replace("AT_IMPORT", at_import))


def results():
    store = Store("runs")
    return [store.find(run_id) for run_id in store.sweep().runs]


def test_a_run_that_hangs_fails_and_the_sweep_goes_on():
    train("-m", "model=mine", "hangs_at=90,0", "steps=100", "timeout=3", "workers=1", status=1)
    hung, sound = results()
    assert hung.error == "it ran past timeout=3, at models/mine.py, line 12, in forward."
    assert sound.trained


def test_a_hang_before_the_run_begins_is_ended_too():
    done = train("model=mine", "hangs_at=1", "timeout=1", status=1)
    assert "timeout=1, at models/mine.py, line 12" in done.stderr
    write_model(at_import="time.sleep(1e6)")
    assert "line 3, in <module>" in train("model=mine", "timeout=1", status=1).stderr


def test_the_fused_engine_is_ended_under_another_launcher():
    train("-m", "steps=10000000", "n_hidden=2000", "timeout=1", "hydra/launcher=basic", status=1)
    assert [result.error for result in results()] == ["it ran past timeout=1."]


def test_a_hang_meets_the_timeout_even_if_the_budget_is_shorter():
    given = ["data.path=words.txt", "model=mine", "steps=100", "lr=1", "workers=1", "evals=1"]
    launch(given, kind="challenge", verdicts=True)
    hanging = [*given, "hangs_at=90", "timeout=2", "budget=0.01"]
    assert "Failed: it ran past" in launch(hanging, 1, kind="challenge", verdicts=True).stdout


def test_without_a_timeout_the_budget_ends_a_first_run_that_never_returns():
    program = (
        "from lmexp.workflows import batches; batches.FIRST_MODEL_SECONDS = 1\n"
        "from lmexp.launch import main; main('challenge')"
    )
    given = ["data.path=words.txt", "model=mine", "steps=100", "hangs_at=90", "pause=1e6"]
    done = run([sys.executable, "-c", program, *given, "budget=1"], status=4)
    assert "The budget of 1 s ran out" in done.stdout
