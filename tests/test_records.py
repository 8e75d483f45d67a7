"""A run's record needs no model and no word list."""

import sys

from conftest import run

from lmexp.store import Run, Store, Tracking, removal
from lmexp.store.records import Metrics, Provenance


def test_a_run_with_neither_is_stored_and_read_back_unchanged():
    record = Run(
        id="0123456789ab",
        status="finished",
        settings={"width": 64, "seed": 0},
        engine="simulated",
        device="cpu",
        seconds=0.0,
        metrics=Metrics(val_nll=2.5),
        tracking=Tracking("0123456789ab-0", "width=64", "sweep", None, None, weights=False),
        provenance=Provenance({}, "3.11", "x86_64", None, "0"),
    )
    store = Store("runs")
    store.publish(record, {})
    stored = store.find("0123")
    assert stored == record
    assert (stored.val_nll, stored.rise, stored.row()["width"]) == (2.5, 0.0, 64)
    assert store.history(stored) == [] and removal.heirs(store, ["another"]) == []


def test_importing_the_store_imports_neither():
    modules = run([sys.executable, "-c", "import sys, lmexp.store; print(*sys.modules)"]).stdout
    heavy = ("lmexp.data", "lmexp.models", "lmexp.training", "lmexp.parts", "torch", "tenacity")
    assert "lmexp.store.folder" in modules
    assert [name for name in modules.split() if name.startswith(heavy)] == []
