"""A run that ends above its best is said to overfit only if its training loss went on falling."""

from dataclasses import replace
from pathlib import Path

from conftest import NAMES, report, train

import lmexp
from lmexp.store import Store
from lmexp.studies.rises import Cause, cause_of_rise

# The rate is low for most of the run, and then far too high.
LATE_JUMP = """
def schedule(progress):
    return 0.1 if progress < 0.7 else 1.0
"""


def test_a_run_whose_training_loss_rose_too_does_not_overfit():
    Path("schedules").mkdir()
    Path("schedules/jump.py").write_text(LATE_JUMP)
    done = train("-m", "n_hidden=10,20", "schedule=jump", "lr=2.0", "steps=600", "seed=0,1")
    by_run = lmexp.load_history().dropna(subset="train_nll").groupby("id").train_nll
    assert (by_run.last() > by_run.min() + 0.01).all()

    assert "gets worse as it trains, like 3 others" in done.stdout
    assert "Its training loss rose too" in done.stdout
    answer = lmexp.recommend()
    assert not answer.settled and "runs that end above their best" in answer.reason
    (curve,) = lmexp.plateau("n_hidden")
    assert "gets worse as it trains" in curve.warnings[-1]
    assert "overfit" not in done.stdout + "".join(answer.lines + curve.lines)
    assert "Its training loss rose too" in report()


def test_a_run_that_learns_its_words_by_heart_overfits():
    Path("words.txt").write_text("\n".join(NAMES[::10]))
    done = train("n_hidden=100", "steps=4000")
    assert "overfits" in done.stdout and "rose too" not in done.stdout

    store = Store("runs")
    run = store.find(lmexp.recommend().run)
    without_history = replace(run, files={})
    assert cause_of_rise(store, without_history) is Cause.UNKNOWN
